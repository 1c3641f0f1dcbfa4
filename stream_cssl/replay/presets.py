"""A preset is a budget, and a recipe is how to train. The command line overrides both."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from stream_cssl.config.explaining import explain
from stream_cssl.errors import UserError
from stream_cssl.learning.recipe import Recipe
from stream_cssl.replay.settings import BenchmarkSettings
from stream_cssl_connectors.settings import lower_case


@dataclass(frozen=True)
class Preset:
    recipe: str
    seeds: int
    backbone: str  # unless the weights name another
    settings: dict[str, Any]


_SHORT_RUN = {"data.split": (50, 10, 40), "evaluation.joint": "continued"}
PRESETS = {
    "paper": Preset(
        "paper",
        seeds=3,
        backbone="resnet50",
        settings={
            "data.image_size": 256,
            "encoder.weights": None,
            "encoder.input_size": 224,
            "train.epochs": 300,
            "train.batch_size": 128,
        },
    ),
    "cpu": Preset(
        "default",
        seeds=3,
        backbone="resnet18",
        settings={
            **_SHORT_RUN,
            "data.max_images": 10_000,
            "encoder.input_size": 64,
            "train.steps": 24,
            "train.batch_size": 64,
        },
    ),
    "smoke": Preset(
        "default",
        seeds=1,
        backbone="resnet18",
        settings={
            **_SHORT_RUN,
            "data.max_images": 450,
            "encoder.weights": None,
            "encoder.input_size": 32,
            "train.steps": 2,
            "train.batch_size": 16,
            "train.projector_size": 128,
        },
    ),
}
RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "train.views": "barlow",
        "train.projector_size": 2048,
        "train.off_diagonal": 0.1,
        "train.common_share": 0.7,
        "train.learning_rate": 1e-4,
        "train.head_learning_rate": 1e-4,
        "train.weight_decay": 0.01,  # not published; AdamW's default
        "train.warmup": 10 / 300,
        "train.head_warmup": 0,
        "train.max_gradient_norm": None,
        "train.freeze_batch_norm": False,
        "train.replay_share": 0,
    },
}

_SECTION_OF = {field.name: "train" for field in fields(Recipe)} | {
    key: section
    for section, field in BenchmarkSettings.model_fields.items()
    for key in getattr(field.annotation, "model_fields", ())
}


def resolve_settings(preset: str, recipe: str, overrides: Sequence[str] = ()) -> BenchmarkSettings:
    given = dict(map(_parse, overrides))
    if "train.method" in given:
        raise UserError("a benchmark compares methods; choose them with --methods")
    flat = RECIPES[recipe] | PRESETS[preset].settings
    if "train.epochs" in given:
        flat["train.steps"] = None
    flat |= given
    settings = _validate(flat)
    named_by_weights = isinstance(settings.encoder.weights, str) and settings.encoder.weights != "default"
    backbone = settings.encoder.architecture if named_by_weights else PRESETS[preset].backbone
    return _validate({"encoder.backbone": backbone} | flat)


def _parse(override: str) -> tuple[str, Any]:
    key, _, text = (part.strip() for part in override.partition("="))
    key = key.lower().replace("-", "_")
    if not (key and text):
        raise UserError(f"--set {override}: write a key and a value, like --set train.epochs=5")
    key = f"{_SECTION_OF[key]}.{key}" if key in _SECTION_OF else key
    if key.partition(".")[0] not in BenchmarkSettings.model_fields and (
        close := get_close_matches(key, _SECTION_OF, n=1, cutoff=0.8)
    ):
        key = f"{_SECTION_OF[close[0]]}.{key}"  # where the error can suggest it
    if key.partition(".")[0] not in BenchmarkSettings.model_fields:
        raise UserError(f"--set {override}: there is no such setting; choose from {', '.join(_SECTION_OF)}")
    if key in _SECTION_OF.values():
        raise UserError(f"--set {override}: name one setting of `{key}`, like --set train.epochs=5")
    if key == "encoder.weights":
        return key, text
    try:
        value = None if text.lower() == "none" else YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, RecursionError):
        raise UserError(f"--set {override}: the value should be a number, a word or a list like [1, 2]") from None
    return key, lower_case(value)


def _validate(flat: dict[str, Any]) -> BenchmarkSettings:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.partition(".")
        if name and section in _SECTION_OF.values():
            nested.setdefault(section, {})[name] = value
        else:
            nested[key] = value
    try:
        return BenchmarkSettings.model_validate(nested)
    except ValidationError as error:
        raise UserError("\n  ".join(["a setting is not valid:", *explain(error, nested, BenchmarkSettings)])) from None
