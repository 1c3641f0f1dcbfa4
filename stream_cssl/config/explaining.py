"""Validation errors in a user's words: the key, what is wrong with it, and the likely fix."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from stream_cssl.config.schema import Config
from stream_cssl_connectors.errors import printable
from stream_cssl_connectors.kinds import settings_class
from stream_cssl_connectors.stac.settings import StacSettings

_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
_EXAMPLES = {
    "state_dir": "state_dir: state",
    "sources": "sources: [{type: stac, url: catalog.json}]",
    "path": "path: incoming",
    "topic": "topic: scenes",
    "bootstrap_servers": "bootstrap_servers: localhost:9092",
    "url": "url: catalog.json",
}


def explain(error: ValidationError, settings: dict[str, Any], root: type[BaseModel] = Config) -> list[str]:
    return [
        printable(f"{_key(problem)}: {_advice(problem, settings, root)}")
        for problem in error.errors()
        # A list of bad entries is not "too short".
        if not (problem["type"] == "too_short" and problem["input"])
    ]


def _key(problem: ErrorDetails) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")


def _advice(problem: ErrorDetails, settings: dict[str, Any], root: type[BaseModel]) -> str:
    place, key = problem["loc"][:-1], problem["loc"][-1]
    if problem["type"] in _UNKNOWN_KEY:
        return f"unknown key; {_suggest(str(key), _keys_at(place, settings, root), 'sources' in place, root)}"
    if problem["type"] == "missing":
        if isinstance(key, int):
            return "is missing; give [west, south, east, north]"
        return f"is required; add it, like `{_EXAMPLES.get(str(key), f'{key}: ...')}`"
    if problem["type"] == "value_error":
        return problem["msg"].removeprefix("Value error, ")
    if problem["type"] in ("model_type", "dataclass_type"):
        examples = ", ".join(_keys_at(problem["loc"], settings, root)[:3])
        return f"should hold `key: value` settings, such as {examples}"
    if problem["type"] == "dict_type":  # what was given in its place may be a token
        return "should hold `key: value` pairs"
    if problem["type"] == "tuple_type":
        return "should be a list; start each entry with `- `, or write [a, b]"
    if problem["type"].startswith("byte_size"):
        return f"{problem['input']!r} is not a size; write it like 500MB or 50GB"
    given = "" if isinstance(problem["input"], dict | list) else f", not {problem['input']!r}"
    return problem["msg"].removeprefix("Input ").replace("Tuple", "the list") + given


def _suggest(key: str, neighbours: list[str], in_a_source: bool, root: type[BaseModel]) -> str:
    close = get_close_matches(key.replace("-", "_"), neighbours, n=1, cutoff=0.7)
    sections = {name: keys_of(field.annotation) for name, field in root.model_fields.items()}
    if "sources" in sections:
        sections["sources"] = [] if in_a_source else list(StacSettings.model_fields)
    homes = [f"`{home}.{key}`" for home in sections if key in sections[home]]
    homes += [f"`{key}` at the top level"] * (key in sections)
    if homes or close:
        return f"did you mean {' or '.join([f'`{name}`' for name in close] + homes)}?"
    return f"remove it, or use one of: {', '.join(neighbours)}"


def _keys_at(place: Sequence[int | str], settings: dict[str, Any], root: type[BaseModel]) -> list[str]:
    """The keys that belong there."""
    kind: Any = root
    if place[:1] == ("sources",) and len(place) > 1:
        kind, place = settings_class(settings["sources"][place[1]].get("type")), place[2:]
    for step in place:
        if step in getattr(kind, "model_fields", ()):  # any other step is the key of a mapping
            kind = kind.model_fields[step].annotation
            kind = next((part for part in (kind, *get_args(kind)) if keys_of(part)), None)
    return keys_of(kind)


def keys_of(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)] if is_dataclass(kind) else list(getattr(kind, "model_fields", ()))
