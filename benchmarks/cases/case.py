"""What a case is, and how a side is timed."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np


@dataclass(frozen=True)
class Setup:
    folder: Path
    device: str
    item: Path | None  # a small real scene; None generates one
    scale: int = 1  # times the usual amount of work


@dataclass(frozen=True)
class Outcome:
    rate: float
    evidence: Any  # what the other side must agree with
    notes: dict[str, float] = field(default_factory=dict)


class Case(Protocol):
    @property
    def unit(self) -> str: ...

    def prepare(self, setup: Setup) -> None: ...
    def ours(self, setup: Setup) -> Outcome: ...
    def peer(self, setup: Setup) -> Outcome: ...
    def check(self, ours: Any, peer: Any) -> None: ...

    def limit(self, setup: Setup) -> float:
        """The rate at which the machine does only the case's irreducible work."""


def seconds_of(work: Callable[[], object], device: str = "cpu") -> float:
    began = time.perf_counter()
    work()
    if device == "cuda":
        import torch

        torch.cuda.synchronize()
    return time.perf_counter() - began


def peak_flops(device: str, bf16: bool) -> float:
    import torch

    side = 8192 if device == "cuda" else 2048
    matrix = torch.randn(side, side, device=device, dtype=torch.bfloat16 if bf16 else torch.float32)
    return 2 * side**3 / min(seconds_of(lambda: matrix @ matrix, device) for _ in range(8))


def forward_flops(backbone: str, size: int) -> float:
    """Of one image, by direct convolution."""
    import timm
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        timm.create_model(backbone, num_classes=0).eval()(torch.zeros(1, 3, size, size))
    return float(counter.get_total_flops())


def pictures(count: int, bands: int, side: int) -> np.ndarray[Any, np.dtype[np.uint8]]:
    """Patches under noise, as (count, bands, side, side)."""
    random = np.random.default_rng(0)
    patches = random.integers(20, 200, (count, bands, 8, 8), np.uint8).repeat(side // 8, 2).repeat(side // 8, 3)
    return np.asarray(patches + random.integers(0, 40, (bands, side, side), np.uint8))
