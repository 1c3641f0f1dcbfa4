"""The budgets and recipes of the scene benchmark."""

from collections.abc import Sequence
from typing import Any

from stream_cssl.replay.overrides import DottedSettings, Preset
from stream_cssl.replay.scenes.settings import BenchmarkSettings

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
            "evaluation.frozen_sizes": (64,),
            "evaluation.shifts": 3,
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
        "train.readout": False,
    },
}


def resolve_settings(preset: str, recipe: str, overrides: Sequence[str] = ()) -> BenchmarkSettings:
    dotted = DottedSettings(BenchmarkSettings)
    given, flat = dotted.parse(overrides), RECIPES[recipe] | PRESETS[preset].settings
    if "train.epochs" in given:
        flat["train.steps"] = None
    return dotted.resolve(flat | given, PRESETS[preset].backbone)
