"""How to train. A plain dataclass, whose field metadata gives the config reader its bounds."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeVar

from stream_cssl.learning.methods import METHODS

T = TypeVar("T")
Precision = Literal["auto", "bf16", "fp32"]


def bounded(default: T, **bounds: float) -> T:
    return field(default=default, metadata=bounds)


@dataclass(frozen=True)
class Recipe:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "allow_inf_nan": False}

    method: str = "decoupled"
    epochs: int = bounded(10, ge=1)
    steps: int | None = bounded(None, ge=1)  # a task; replaces `epochs`
    batch_size: int = bounded(128, ge=4)
    seed: int = 0

    learning_rate: float | None = bounded(None, gt=0)  # of the backbone; None depends on the starting weights
    head_learning_rate: float = bounded(1e-3, gt=0)
    weight_decay: float = bounded(1e-4, ge=0)
    warmup: float = bounded(0.1, ge=0, lt=1)  # share of a task's steps over which the learning rate rises
    max_gradient_norm: float | None = bounded(10.0, gt=0)
    freeze_batch_norm: bool = True  # of a pretrained backbone
    head_warmup: float = bounded(0.2, ge=0, lt=1)  # share of a task's steps before a pretrained backbone moves
    replay_share: float = bounded(0.5, ge=0, lt=1)  # of each batch

    projector_size: int = bounded(1024, ge=2, le=16384)
    off_diagonal: float = bounded(0.005, ge=0)
    common_share: float = bounded(0.7, ge=0, le=1)
    specific_weight: float = bounded(1.0, ge=0)
    ewc_weight: float = bounded(1.0, ge=0)
    readout: bool = True  # embed from several stages, by a map fitted after each task

    views: Literal["mild", "barlow"] = "mild"
    min_crop_area: float = bounded(0.4, gt=0, le=1)
    jitter: float = bounded(0.1, ge=0, lt=1)

    precision: Precision = "auto"
    compile: bool | Literal["auto"] = "auto"
    recompute: bool | Literal["auto"] = "auto"  # keep one view's activations at a time

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(f"there is no method {self.method!r}; set `method` to one of: {', '.join(METHODS)}")

    def backbone_learning_rate(self, pretrained: bool) -> float:
        return self.learning_rate or (1e-4 if pretrained else 1e-3)

    def common_features(self, projector_size: int) -> int:
        return math.floor(round(self.common_share * projector_size, 6))
