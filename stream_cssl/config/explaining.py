"""Validation errors in a user's words: the key, what is wrong with it, and the likely fix."""

from dataclasses import fields, is_dataclass
from difflib import get_close_matches

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from stream_cssl.config.schema import AnySource, Config
from stream_cssl_connectors.errors import printable

_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
_EXAMPLES = {
    "state_dir": "state_dir: state",
    "sources": "sources: [{type: stac, url: catalog.json}]",
    "type": "type: stac",
    "url": "url: catalog.json",
}


def explain(error: ValidationError) -> list[str]:
    problems = error.errors()
    # Of a source whose type we do not know, nothing else can be judged. Nor is a list of bad entries "too short".
    unknown_sources = {p["loc"][:2] for p in problems if p["loc"][2:] == ("type",) and p["type"] == "literal_error"}
    return [
        printable(f"{_key(problem)}: {_advice(problem)}")
        for problem in problems
        if (problem["loc"][:2] not in unknown_sources or problem["loc"][2:] == ("type",))
        and not (problem["type"] == "too_short" and problem["input"])
    ]


def _key(problem: ErrorDetails) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")


def _advice(problem: ErrorDetails) -> str:
    *parents, key = problem["loc"]
    if problem["type"] in _UNKNOWN_KEY:
        return f"unknown key; {_suggest(str(key), str(parents[0]) if parents else '')}"
    if problem["type"] == "missing":
        if isinstance(key, int):
            return "is missing; give [west, south, east, north]"
        return f"is required; add it, like `{_EXAMPLES.get(str(key), f'{key}: ...')}`"
    if problem["type"] == "value_error":
        return problem["msg"].removeprefix("Value error, ")
    if problem["type"] in ("model_type", "dataclass_type"):
        return f"should hold `key: value` settings, such as {', '.join(_keys()[str(problem['loc'][0])][:3])}"
    if problem["type"] == "tuple_type":
        return "should be a list; start each entry with `- `, or write [a, b]"
    if problem["type"].startswith("byte_size"):
        return f"{problem['input']!r} is not a size; write it like 500MB or 50GB"
    given = "" if isinstance(problem["input"], dict | list) else f", not {problem['input']!r}"
    return problem["msg"].removeprefix("Input ").replace("Tuple", "the list") + given


def _suggest(key: str, section: str) -> str:
    keys = _keys()
    close = get_close_matches(key.replace("-", "_"), keys[section], n=1, cutoff=0.7)
    homes = [f"`{home}.{key}`" if home else f"`{key}` at the top level" for home in keys if key in keys[home]]
    if homes or close:
        return f"did you mean {' or '.join([f'`{name}`' for name in close] + homes)}?"
    return f"remove it, or use one of: {', '.join(keys[section])}"


def _keys() -> dict[str, list[str]]:
    keys = {"": list(Config.model_fields), "sources": ["type", "url", *AnySource.model_fields]}
    for name, field in Config.model_fields.items():
        if isinstance(field.default, BaseModel):
            keys[name] = list(type(field.default).model_fields)
        elif is_dataclass(field.default):
            keys[name] = [setting.name for setting in fields(field.default)]
    return {section: list(dict.fromkeys(names)) for section, names in keys.items()}
