"""The budgets and recipes of the segmentation benchmark."""

from collections.abc import Sequence
from typing import Any

from stream_cssl.errors import UserError
from stream_cssl.replay.overrides import DottedSettings, Preset
from stream_cssl.replay.voc.settings import VocSettings

PRESETS = {
    "paper": Preset(
        "paper",
        seeds=3,
        backbone="resnet101",
        settings={
            "encoder.network": "erfnet",
            "encoder.weights": None,
            "encoder.input_size": 512,
            "train.epochs": 100,
            "train.retrain_epochs": 30,
            "train.batch_size": 16,
            "train.replay_images": 20,
        },
    ),
    "cpu": Preset(
        "default",
        seeds=3,
        backbone="resnet18",
        settings={"data.max_images": 1000, "evaluation.layer_images": 64},
    ),
    "smoke": Preset(
        "default",
        seeds=1,
        backbone="resnet18",
        settings={
            "data.max_images": 100,
            "encoder.network": "erfnet",
            "encoder.weights": None,
            "encoder.input_size": 32,
            "train.epochs": 1,
            "train.retrain_epochs": 1,
            "train.batch_size": 16,
            "evaluation.layer_images": 8,
        },
    ),
}
RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "train.optimiser": "sgd",
        "train.schedule": "plateau",
        "train.learning_rate": 0.07,
        "train.later_learning_rate": 5e-4,
        "train.backbone_rate_share": 1,
        "train.weight_decay": 3e-4,
        "train.freeze_batch_norm": False,
        "train.ewc_weight": 10_000,
        "train.mas_weight": 5_000,
        "train.lwf_weight": 6,
        "train.mib_weight": 25,
    },
}


def resolve_settings(preset: str, recipe: str, overrides: Sequence[str] = ()) -> VocSettings:
    dotted = DottedSettings(VocSettings)
    given, flat = dotted.parse(overrides), RECIPES[recipe] | PRESETS[preset].settings
    encoder = dotted.resolve(flat | given, PRESETS[preset].backbone).encoder
    if encoder.weights or "encoder.backbone" in given:
        flat["encoder.network"] = "fpn"  # ERFNet has no backbone to take them
    if encoder.version:
        from stream_cssl.registry.files import read_card

        flat["encoder.backbone"] = backbone = read_card(encoder.version).backbone
        if given.get("encoder.backbone", backbone) != backbone:
            raise UserError(f"{encoder.version} is a {backbone}; leave `encoder.backbone` out")
    return dotted.resolve(flat | given, PRESETS[preset].backbone)
