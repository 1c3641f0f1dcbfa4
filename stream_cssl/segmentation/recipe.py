"""How to train a segmenter. The defaults suit a pretrained backbone and a few hundred images."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from stream_cssl.learning.recipe import Precision, bounded

METHODS = ("finetune", "ewc", "mas", "lwf", "replay", "mib", "offline")
Loss = Literal["ce", "unce", "unce_wn"]


@dataclass(frozen=True)
class SegmentationRecipe:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "allow_inf_nan": False}

    loss: Loss = "ce"
    epochs: int = bounded(30, ge=1)
    retrain_epochs: int = bounded(10, ge=1)  # of a decoder on a frozen encoder
    batch_size: int = bounded(8, ge=2)
    seed: int = 0

    optimiser: Literal["adamw", "sgd"] = "adamw"
    schedule: Literal["cosine", "plateau"] = "cosine"
    learning_rate: float = bounded(3e-3, gt=0)
    later_learning_rate: float = bounded(1e-3, gt=0)  # after step 0
    backbone_rate_share: float = bounded(0.1, gt=0)  # for a pretrained backbone
    weight_decay: float = bounded(1e-2, ge=0)
    freeze_batch_norm: bool = True  # of a pretrained backbone

    ewc_weight: float = bounded(1e7, ge=0)
    mas_weight: float = bounded(50.0, ge=0)
    lwf_weight: float = bounded(25.0, ge=0)
    mib_weight: float = bounded(5.0, ge=0)
    replay_images: int = bounded(2, ge=1)  # a class

    precision: Precision = "auto"
