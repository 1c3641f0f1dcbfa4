"""All that the stages of a benchmark share: settings, images, steps and starting weights."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from stream_cssl.learning.batches import derive_seed
from stream_cssl.replay.voc.catalogue import Catalogue
from stream_cssl.replay.voc.curriculum import Curriculum, Labelled
from stream_cssl.replay.voc.plan import Stage
from stream_cssl.replay.voc.settings import VocSettings
from stream_cssl.replay.voc.starting import StartingPoint
from stream_cssl.segmentation.examples import Examples, Pictures
from stream_cssl.segmentation.methods import METHOD_CLASSES, Method
from stream_cssl.segmentation.protocol import POOLED, VOID
from stream_cssl.segmentation.training import Lesson

_SAMPLES = 5
_VALUES_MEASURED = 50_000_000


def method_of(stage: Stage, settings: VocSettings) -> Method:
    recipe = replace(settings.train, seed=stage.seed, loss=stage.loss)  # type: ignore[arg-type]
    if stage.retrained:
        return Method(replace(recipe, epochs=recipe.retrain_epochs, schedule="cosine"))
    return METHOD_CLASSES[stage.method](recipe)


@dataclass(frozen=True)
class Experiment:
    settings: VocSettings
    catalogue: Catalogue
    curriculum: Curriculum
    start: StartingPoint
    pictures: dict[str, Pictures]  # of the parts that are in use
    device: torch.device

    def lesson(self, stage: Stage) -> Lesson:
        watched = self.curriculum.taught(stage, "validation") if "validation" in self.pictures else []
        return Lesson(
            self._examples(stage, "train", self.curriculum.taught(stage, "train")),
            self._examples(stage, "validation" if watched else "train", watched),
            self.curriculum.outputs(stage),
            derive_seed(stage.seed, stage.step, stage.learns_all_classes),
            pretrained=self.start.is_pretrained(stage),
            trains_encoder=not stage.retrained,
        )

    def scored(self, stage: Stage) -> Examples:
        return self._examples(stage, self.settings.evaluation.score_on, self.curriculum.scored(stage))

    def first_images(self) -> NDArray[np.float32]:
        """Statistics that have to be measured come from step 0, as they would in use."""
        rows, pixels = (
            self.curriculum.kept("train", self.curriculum.steps[0], "overlapped"),
            self.pictures["train"].pixels,
        )
        return pixels[rows[:: -(-len(rows) * pixels[0].numel() // _VALUES_MEASURED)] or [0]].cpu().numpy()

    @cached_property
    def sample_rows(self) -> torch.Tensor:
        """A few scored images that show many classes between them, old beside new where they can."""
        tiles, old = self.catalogue.parts[self.settings.evaluation.score_on], set(self.curriculum.steps[0])
        mixed = [bool(tile.classes & old and tile.classes - old) for tile in tiles]
        chosen: list[int] = []
        shown: set[int] = set()
        while len(chosen) < min(_SAMPLES, len(tiles)):
            left = (row for row in range(len(tiles)) if row not in chosen)
            chosen.append(max(left, key=lambda row: (mixed[row], min(len(tiles[row].classes - shown), 2))))
            shown |= tiles[chosen[-1]].classes
        return torch.tensor(chosen)

    def _examples(self, stage: Stage, part: str, labelled: Labelled) -> Examples:
        pictures, pooled = self.pictures[part], stage.network == POOLED
        if pooled:
            classes = [min(tile.classes, default=0) for tile in self.catalogue.parts[part]]
            pictures = replace(pictures, masks=torch.tensor(classes).view(-1, 1, 1))
        rows = torch.tensor([row for row, _ in labelled], dtype=torch.long)
        maps = torch.stack([labels for _, labels in labelled]) if labelled else torch.empty(0, VOID + 1)
        return Examples(pictures, rows, maps, self.settings.encoder.input_size, self.device, pooled)
