"""Running a training loop with checkpoints, so that a stopped run takes it up again."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol

import torch
from torch import Tensor

from stream_cssl.replay.progress import Reporter
from stream_cssl.replay.workspace import Workspace


class Loop(Protocol):
    steps: int
    steps_taken: int

    def step(self) -> dict[str, float] | None: ...

    def state_dict(self) -> dict[str, Tensor]: ...

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None: ...


@dataclass(frozen=True)
class Stepper:
    workspace: Workspace
    reporter: Reporter
    checkpoint_every: timedelta

    def run(
        self, loop: Loop, key: str, label: str, step_seconds: float, began: float
    ) -> tuple[float, dict[str, float]]:
        """The seconds spent since `began`, those before a stop included, and the last losses."""
        name = f"{key}/checkpoint"
        if state := self.workspace.read_tensors(name):
            loop.load_state_dict(state)
            began = time.perf_counter() - float(state["seconds"])
            self.reporter.say(f"{label} resumes at step {loop.steps_taken:,}")
        saved_at = time.perf_counter()
        losses: dict[str, float] = {}
        while loop.steps_taken < loop.steps:
            losses = loop.step() or losses
            terms = "".join(f", {term} {value:.4g}" for term, value in losses.items())
            self.reporter.advance(step_seconds, f"{label}: step {loop.steps_taken:,} of {loop.steps:,}{terms}")
            now = time.perf_counter()
            if now - saved_at >= self.checkpoint_every.total_seconds() and loop.steps_taken < loop.steps:
                self.workspace.write_tensors(name, loop.state_dict() | {"seconds": torch.tensor(now - began)})
                saved_at = time.perf_counter()
                began += saved_at - now
        return time.perf_counter() - began, losses
