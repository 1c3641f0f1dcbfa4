"""Every setting of a benchmark. `encoder`, `train` and `buffer` are the daemon's."""

import math
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from stream_cssl.config.schema import ListOfNumbers, MemorySettings
from stream_cssl.learning.recipe import Recipe
from stream_cssl.replay.request import ScoredPart, StudySettings
from stream_cssl_connectors.settings import AnyCase, BandNames, Settings

Share = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(ge=8, le=1024)]


def _shares(given: object) -> object:
    return given.replace("/", ",").split(",") if isinstance(given, str) else given


class DataSettings(Settings):
    tasks: int = Field(5, ge=2, le=100)
    split: Annotated[tuple[Share, ...], BeforeValidator(_shares)] = (80, 10, 10)
    split_seed: int = 0
    max_images: int | None = Field(None, ge=1)
    image_size: int | None = Field(None, ge=8, le=1024)  # in the cache; None is the encoder's input size
    bands: BandNames | None = None

    @field_validator("split")
    @classmethod
    def _three_parts(cls, split: tuple[float, ...]) -> tuple[float, ...]:
        if len(split) != 3 or not any(math.isclose(sum(split), whole) for whole in (1, 100)):
            raise ValueError("give three shares for training, validation and test that sum to 100, like 80,10,10")
        return tuple(round(100 * share / sum(split), 6) for share in split)


class EvaluationSettings(Settings):
    score_on: ScoredPart = "test"
    neighbours: int = Field(10, ge=1, le=1000)
    frozen_sizes: Annotated[tuple[Side, ...], ListOfNumbers] = Field((64, 128, 224), max_length=16)
    shifts: int = Field(40, ge=1, le=1000)  # in each seed's feed, for the study `boundaries`
    # Whether the joint reference for l tasks starts from the starting weights, or from the one for l - 1.
    joint: Annotated[Literal["afresh", "continued"], AnyCase] = "afresh"


class BenchmarkSettings(StudySettings):
    free_keys = ("train.method", "train.compile", "train.recompute")

    data: DataSettings = DataSettings()
    train: Recipe = Recipe()
    buffer: MemorySettings = MemorySettings()
    evaluation: EvaluationSettings = EvaluationSettings()

    @property
    def input_size(self) -> int:
        return self.encoder.input_size or 224
