"""Reading a config file."""

from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from stream_cssl.config.explaining import explain
from stream_cssl.config.schema import Config
from stream_cssl.errors import UserError

_MAX_BYTES = 2**20
_SECTIONS = {name for name, field in Config.model_fields.items() if not field.is_required()}


class _DatesStayText(SafeConstructor):
    """So that a date which does not exist is reported with its key."""


_DatesStayText.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def load_config(path: str | PathLike[str]) -> Config:
    path = Path(path).expanduser()
    if not path.is_file():
        raise UserError(f"there is no config file at {path}; `stream-cssl init` writes one")
    if path.stat().st_size > _MAX_BYTES:
        raise UserError(f"{path} is larger than 1 MiB, so it cannot be a config file")
    document = _parse(path)
    if not isinstance(document, dict):
        raise UserError(f"{path} should hold settings such as `state_dir` and `sources`; `stream-cssl init` shows how")
    # A section whose lines are all commented out means its defaults.
    settings = {key: value for key, value in _lower_keys(document).items() if value is not None or key not in _SECTIONS}
    try:
        return Config.model_validate(settings, context={"folder": path.absolute().parent})
    except ValidationError as error:
        raise UserError("\n  ".join([f"{path} is not valid:", *explain(error, settings)])) from None


def _parse(path: Path) -> object:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _DatesStayText
    try:
        return yaml.load(path.read_bytes())
    except MarkedYAMLError as error:
        # The library's own text quotes the line, which may hold a password.
        problem = str(error.problem).partition(" with value")[0]
        hint = "; indent with spaces, not tabs" if "\\t" in problem else ""
        raise UserError(f"{path}, line {error.problem_mark.line + 1}, is not valid YAML: {problem}{hint}") from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{path} is not YAML in UTF-8: {str(error).splitlines()[0]}") from None


def _lower_keys(node: Any, depth: int = 5) -> Any:
    if depth and isinstance(node, list):
        return [_lower_keys(entry, depth - 1) if isinstance(entry, dict) else entry for entry in node]
    if not (depth and isinstance(node, dict)):
        return node
    lowered = {}
    for key, value in node.items():
        name = str(key).strip().lower()
        if name in lowered:
            raise UserError(f"`{name}` is set twice, in different letter case; keep one")
        lowered[name] = _lower_keys(value, depth - 1)
    return lowered
