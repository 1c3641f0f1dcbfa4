"""Every setting of the segmentation benchmark."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from stream_cssl.config.schema import EncoderSettings
from stream_cssl.replay.request import ScoredPart, StudySettings
from stream_cssl.segmentation.recipe import SegmentationRecipe
from stream_cssl_connectors.settings import BandNames, Settings, resolve_path


def _class_counts(given: object) -> object:
    return re.split(r"\s*[-–,/_+]\s*", str(given).strip()) if isinstance(given, str | int) else given  # noqa: RUF001


def with_underscores(given: object) -> object:
    """`Full-Disjoint` and `UNCE+WN`, as the paper writes them."""
    return re.sub(r"[-+ ]+", "_", given.strip().lower()) if isinstance(given, str) else given


ClassCounts = Annotated[tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=1), BeforeValidator(_class_counts)]


class DataSettings(Settings):
    split: ClassCounts | None = None
    setting: Annotated[Literal["overlapped", "disjoint", "full_disjoint"], BeforeValidator(with_underscores)] = (
        "overlapped"
    )
    validation_share: float = Field(0.2, ge=0, le=0.5)
    split_seed: int = 0
    max_images: int | None = Field(None, ge=2)  # of each part, after tiling
    tile_size: int = Field(512, ge=16, le=4096)
    bands: BandNames | None = None


class SegmenterSettings(EncoderSettings):
    network: Literal["erfnet", "deeplabv3", "unet", "fpn"] = "fpn"
    input_size: int = Field(128, ge=32, le=1024, multiple_of=8)

    @field_validator("weights", mode="wrap")
    @classmethod
    def _or_a_version(cls, weights: object, usual: Callable[[object], object], info: ValidationInfo) -> object:
        if not isinstance(weights, str | Path):
            return usual(weights)
        path = resolve_path(str(weights).strip(), info)
        folder = path.parent if path.name in ("card.json", "model.safetensors") else path
        if (folder / "card.json").is_file():
            return folder
        if "/" in str(weights).lower().removeprefix("timm/") and not path.is_file():
            raise ValueError(f"{path} is neither a file nor a version's folder, such as state/encoders/v0001")
        return usual(weights)

    @property
    def version(self) -> Path | None:
        return self.weights if isinstance(self.weights, Path) and self.weights.is_dir() else None


class EvaluationSettings(Settings):
    score_on: ScoredPart = "test"
    layer_images: int | None = Field(None, ge=4)


class VocSettings(StudySettings):
    encoder: SegmenterSettings = SegmenterSettings()
    data: DataSettings = DataSettings()
    train: SegmentationRecipe = SegmentationRecipe()
    evaluation: EvaluationSettings = EvaluationSettings()

    @field_validator("train", mode="before")
    @classmethod
    def _any_spelling(cls, given: object) -> object:
        return (
            given | {"loss": with_underscores(given["loss"])} if isinstance(given, dict) and "loss" in given else given
        )
