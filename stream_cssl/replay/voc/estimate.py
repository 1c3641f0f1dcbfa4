"""How long each stage will take, from a few timed steps of each network."""

from dataclasses import dataclass, replace
from functools import cache

import torch

from stream_cssl.evaluation.layers import find_layers
from stream_cssl.learning.devices import place
from stream_cssl.replay.timing import fastest_seconds
from stream_cssl.replay.voc.curriculum import Curriculum
from stream_cssl.replay.voc.experiment import method_of
from stream_cssl.replay.voc.plan import Stage
from stream_cssl.replay.voc.settings import VocSettings
from stream_cssl.replay.voc.starting import StartingPoint
from stream_cssl.segmentation.examples import Examples, Pictures, label_map
from stream_cssl.segmentation.methods import Method
from stream_cssl.segmentation.protocol import POOLED
from stream_cssl.segmentation.training import Lesson, Training, batch_plan

_STAGE_SECONDS = 0.5  # to build, save and load a model
_PIXELS_TIMED_ON_A_CPU = 16 * 128**2


@dataclass(frozen=True)
class Pace:
    """Seconds an image."""

    scoring: float
    training: float
    layers: int


class Schedule:
    def __init__(
        self, settings: VocSettings, curriculum: Curriculum, start: StartingPoint, device: torch.device
    ) -> None:
        self._settings, self._curriculum, self._start, self._device = settings, curriculum, start, device
        self._pace = cache(self._measure)

    def seconds(self, stage: Stage) -> float:
        recipe, images = method_of(stage, self._settings).recipe, len(self._curriculum.taught(stage, "train"))
        return recipe.epochs * batch_plan(recipe, images)[1] * self.step_seconds(stage) + self.scoring_seconds(stage)

    def step_seconds(self, stage: Stage) -> float:
        """The mean over the stage."""
        pace, method = self._pace(stage.network), method_of(stage, self._settings)
        size, steps = batch_plan(method.recipe, len(self._curriculum.taught(stage, "train")))
        seconds = size * (pace.training / 2 if stage.retrained else pace.training + method.reads_teacher * pace.scoring)
        if method.recipe.schedule == "plateau":
            seconds += len(self._curriculum.taught(stage, "validation")) * pace.scoring / steps
        return seconds

    def scoring_seconds(self, stage: Stage) -> float:
        return len(self._curriculum.scored(stage)) * self._pace(stage.network).scoring + _STAGE_SECONDS

    def layers_seconds(self, stage: Stage) -> float:
        pace, images = self._pace(stage.network), len(self._curriculum.scored(stage))
        return (pace.layers + 4) * min(images, self._settings.evaluation.layer_images or images) * pace.scoring

    def _measure(self, network: str) -> Pace:
        recipe, size, device = self._settings.train, self._settings.encoder.input_size, self._device
        batch = recipe.batch_size
        if device.type == "cpu":  # where a full batch of large images would keep the user waiting for minutes
            batch = max(min(batch, _PIXELS_TIMED_ON_A_CPU // size**2), 2)
        stage = Stage(0, network, "overlapped", "ce", "offline", len(self._curriculum.steps) - 1)
        model = self._start.segmenter(stage, self._curriculum.outputs(stage))
        images = torch.rand(batch, len(model.blueprint.bands), size, size, device=device)
        pictures = Pictures(images, torch.zeros(batch, 1, 1), torch.ones(batch))
        maps = label_map(range(1, 2), 0).expand(batch, -1)
        examples = Examples(pictures, torch.arange(batch), maps, size, device, network == POOLED)
        lesson = Lesson(examples, examples, model.outputs, 0, self._start.is_pretrained(stage))
        timed = replace(recipe, schedule="cosine", epochs=10, learning_rate=1e-9)
        training = fastest_seconds(Training(model, lesson, Method(timed), {}).step)
        model = place(model, device)
        with torch.no_grad():
            scoring = fastest_seconds(lambda: model(images).max(1).indices.cpu())
        return Pace(scoring / batch, training / batch, len(find_layers(model, model.parts, images[:1])))
