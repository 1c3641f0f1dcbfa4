"""How long each stage will take, from a few timed steps of the real update."""

from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from stream_cssl.learning.batches import BatchPlan
from stream_cssl.learning.calibration import pairs_for
from stream_cssl.learning.devices import place, uses_recompute
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.methods.base import method_class
from stream_cssl.learning.update import Update
from stream_cssl.replay.scenes.plan import Stage
from stream_cssl.replay.scenes.scoring import embedded_parts, embedding_batch
from stream_cssl.replay.scenes.settings import BenchmarkSettings
from stream_cssl.replay.scenes.splits import Split
from stream_cssl.replay.scenes.stream import TaskStream
from stream_cssl.replay.timing import fastest_seconds

_STAGE_SECONDS = 1.0  # to build, save and load a model


@dataclass(frozen=True)
class Pace:
    """Seconds an image."""

    embedding: float
    training: float  # two views, forward and backward, without a teacher

    @classmethod
    def measure(cls, encoder: Encoder, side: int, settings: BenchmarkSettings, device: torch.device) -> "Pace":
        # On a CPU, a full batch of large images would keep the user waiting for minutes.
        batch = max(min(settings.train.batch_size, embedding_batch(encoder.input_size, device) // 2), 4)
        images = torch.rand(batch, len(encoder.mean), side, side)
        recompute = uses_recompute(settings.train, device, encoder, settings.train.batch_size)
        recipe = replace(settings.train, batch_size=batch, steps=10, head_warmup=0, compile=False, recompute=recompute)
        pretrained = settings.encoder.weights is not None
        update = Update(encoder, images, None, recipe, pretrained=pretrained, device=device, task=1)
        training = fastest_seconds(update.step) / batch
        served = place(encoder, device)
        with torch.no_grad():
            return cls(fastest_seconds(lambda: served(images).cpu()) / batch, training)


class Schedule:
    """Which rows each stage trains on, and so how long it takes."""

    def __init__(self, settings: BenchmarkSettings, split: Split, pace: Pace) -> None:
        self._settings, self.pace = settings, pace
        self._stream = cache(lambda seed: TaskStream(split.task_rows(seed), settings.buffer, seed))
        self._scored_images = sum(len(split.rows[part]) for part in embedded_parts(settings))

    def rows(self, stage: Stage) -> tuple[Tensor, Tensor]:
        return self._stream(stage.seed).rows(stage)

    def seconds(self, stage: Stage) -> float:
        training = stage.task and self._plan(stage).steps * self.step_seconds(stage)
        return training + self._scored_images * self.pace.embedding

    def _plan(self, stage: Stage) -> BatchPlan:
        return BatchPlan.of(stage.recipe, *map(len, self.rows(stage)))

    def step_seconds(self, stage: Stage) -> float:
        """The mean over the stage, with its consolidation, its readout and its cheaper first steps."""
        pace, plan, method = self.pace, self._plan(stage), method_class(stage.recipe.method)
        head_only = stage.recipe.head_warmup if self._settings.encoder.weights else 0
        seconds = head_only * 2 * pace.embedding + (1 - head_only) * pace.training
        seconds += method.reads_teacher * 2 * pace.embedding
        seconds += method.consolidates * pace.training * plan.rehearsed_steps / plan.steps
        seconds += (
            stage.recipe.readout * 2 * pace.embedding * pairs_for(plan.steps * plan.size) / plan.steps / plan.size
        )
        return seconds * plan.size + _STAGE_SECONDS / plan.steps
