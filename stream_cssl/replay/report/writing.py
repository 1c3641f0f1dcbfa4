"""Pages that need no other file and no script, and CSV."""

import csv
import warnings
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO, StringIO

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure


def render(template: str, **values: object) -> str:
    loader = PackageLoader("stream_cssl.replay", "")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return pages.get_template(template).render(values)


def png(figure: Figure, dpi: int = 130) -> bytes:
    content = BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # pages list the classes as text too
        figure.savefig(content, format="png", dpi=dpi)
    return content.getvalue()


def data_url(figure: Figure) -> str:
    return f"data:image/png;base64,{b64encode(png(figure)).decode()}"


def figure_text(name: str, length: int = 30) -> str:
    """A user's name for something, which matplotlib will not read as mathematics."""
    return name[:length].encode(errors="replace").decode().replace("$", r"\$")


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = StringIO()
    csv.writer(text).writerows(
        [header, *([round(cell, 4) if isinstance(cell, float) else cell for cell in row] for row in rows)]
    )
    return text.getvalue()


def flattened(
    value: object, name: str = "", places: tuple[int, ...] = ()
) -> Iterator[tuple[str, tuple[int, ...], object]]:
    """Each known figure, with its dotted name and its place in every list that it lies in."""
    if isinstance(value, dict):
        for key, entry in value.items():
            yield from flattened(entry, f"{name}.{key}".lstrip("."), places)
    elif isinstance(value, list):
        for at, entry in enumerate(value):
            yield from flattened(entry, name, (*places, at))
    elif value is not None:
        yield name, places, value
