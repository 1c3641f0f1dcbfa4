from datetime import UTC, datetime, timedelta
from importlib.resources import files
from pathlib import Path
from string import Template

from stream_cssl.errors import UserError

_HISTORY = timedelta(days=90)


def write_template(path: Path) -> Path:
    path = path / "stream-cssl.yaml" if path.is_dir() else path
    if path.exists():
        raise UserError(f"{path} already exists; remove it, or give another file name")
    template = Template(files(__package__).joinpath("template.yaml").read_text("utf-8"))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(template.substitute(since=(datetime.now(UTC) - _HISTORY).date()), "utf-8")
    return path
