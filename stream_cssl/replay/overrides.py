"""A preset is a budget, and a recipe is how to train. `--set` overrides both."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Generic, TypeVar

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from stream_cssl.config.explaining import explain, keys_of
from stream_cssl.errors import UserError
from stream_cssl.replay.request import StudySettings
from stream_cssl_connectors.settings import lower_case

S = TypeVar("S", bound=StudySettings)


@dataclass(frozen=True)
class Preset:
    recipe: str
    seeds: int
    backbone: str  # unless the weights name another
    settings: dict[str, Any]


class DottedSettings(Generic[S]):
    def __init__(self, kind: type[S]) -> None:
        self._kind = kind
        self._section_of = {key: name for name, field in kind.model_fields.items() for key in keys_of(field.annotation)}

    def parse(self, overrides: Sequence[str]) -> dict[str, Any]:
        return dict(map(self._parse, overrides))

    def resolve(self, flat: dict[str, Any], backbone: str) -> S:
        encoder = self._validate(flat).encoder
        named_by_weights = isinstance(encoder.weights, str) and encoder.weights != "default"
        return self._validate({"encoder.backbone": encoder.architecture if named_by_weights else backbone} | flat)

    def _parse(self, override: str) -> tuple[str, Any]:
        section_of, top_level = self._section_of, self._kind.model_fields
        key, _, text = (part.strip() for part in override.partition("="))
        key = key.lower().replace("-", "_")
        if not (key and text):
            raise UserError(f"--set {override}: write a key and a value, like --set train.epochs=5")
        if key in ("method", "train.method"):
            raise UserError("a benchmark compares methods; choose them with --methods")
        key = f"{section_of[key]}.{key}" if key in section_of else key
        if key.partition(".")[0] not in top_level and (close := get_close_matches(key, section_of, n=1, cutoff=0.8)):
            key = f"{section_of[close[0]]}.{key}"  # where the error can suggest it
        if key.partition(".")[0] not in top_level:
            raise UserError(f"--set {override}: there is no such setting; choose from {', '.join(section_of)}")
        if key in section_of.values():
            raise UserError(f"--set {override}: name one setting of `{key}`, like --set train.epochs=5")
        if key == "encoder.weights":
            return key, text
        try:
            value = None if text.lower() == "none" else YAML(typ="safe", pure=True).load(text)
        except (YAMLError, ValueError, RecursionError):
            raise UserError(f"--set {override}: the value should be a number, a word or a list like [1, 2]") from None
        return key, lower_case(value)

    def _validate(self, flat: dict[str, Any]) -> S:
        nested: dict[str, Any] = {}
        for key, value in flat.items():
            section, _, name = key.partition(".")
            if name and section in self._section_of.values():
                nested.setdefault(section, {})[name] = value
            else:
                nested[key] = value
        try:
            return self._kind.model_validate(nested)
        except ValidationError as error:
            raise UserError("\n  ".join(["a setting is not valid:", *explain(error, nested, self._kind)])) from None
