"""Which images each stage learns from, and which of their labels it sees."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from stream_cssl.errors import UserError
from stream_cssl.learning.batches import derive_seed
from stream_cssl.replay.voc.catalogue import Catalogue
from stream_cssl.replay.voc.plan import Stage
from stream_cssl.replay.voc.settings import VocSettings
from stream_cssl.segmentation.examples import label_map
from stream_cssl.segmentation.methods import METHOD_CLASSES
from stream_cssl.segmentation.protocol import POOLED, VOID, classes_by_step, is_kept

Labelled = list[tuple[int, Tensor]]  # a tile's place in its part, and its label map


class Curriculum:
    def __init__(self, catalogue: Catalogue, settings: VocSettings, void_is_background: bool) -> None:
        self._parts, self._settings, self._void = catalogue.parts, settings, 0 if void_is_background else VOID
        self.kept = cache(self._kept)
        try:
            self.steps = classes_by_step(settings.data.split, len(catalogue.legend.names) - 1)
            if len(self.steps) < 2:
                raise ValueError("it leaves no class for a second step")
        except ValueError as error:
            raise UserError(f"`data.split`: {error}; give the classes of each step, like --set split=15-5") from None

    def outputs(self, stage: Stage) -> int:
        return self.steps[stage.step].stop - (stage.network == POOLED)

    def taught(self, stage: Stage, part: str) -> Labelled:
        """A replayed image keeps the labels of the step that it came from."""
        taught = self._labelled(stage, self._rows(stage, part))
        if part == "train" and METHOD_CLASSES[stage.method].replays and not stage.retrained:
            for earlier in stage.chain[:-1]:
                taught += self._labelled(earlier, self._memory(earlier))
        return taught

    def scored(self, stage: Stage) -> Labelled:
        """Void and the classes still to come are ignored."""
        part, seen = self._settings.evaluation.score_on, range(1, self.steps[stage.step].stop)
        if stage.network == POOLED:
            return self._labelled(stage, self.kept(part, seen, "overlapped", True))
        labels = label_map(seen, void=VOID, unseen=VOID)
        return [(row, labels) for row in range(len(self._parts[part]))]

    def empty_step(self, stage: Stage) -> Stage | None:
        """The first of its chain that has nothing to learn from, or to be scored on."""
        return next((s for s in stage.chain if not (self._rows(s, "train") and self.scored(s))), None)

    def _kept(self, part: str, classes: range, setting: str, one_class: bool = False) -> list[int]:
        return [
            row
            for row, tile in enumerate(self._parts[part])
            if is_kept(tile.classes, classes, setting) and not (one_class and len(tile.classes) > 1)
        ]

    def _classes(self, stage: Stage) -> range:
        return range(1, self.steps[-1].stop) if stage.learns_all_classes else self.steps[stage.step]

    def _rows(self, stage: Stage, part: str) -> Sequence[int]:
        if stage.learns_all_classes and stage.network != POOLED:
            return range(len(self._parts[part]))
        return self.kept(part, self._classes(stage), stage.setting, stage.network == POOLED)

    def _labelled(self, stage: Stage, rows: Sequence[int]) -> Labelled:
        pooled = stage.network == POOLED  # which has no background output
        labels = torch.arange(VOID + 1).roll(1).byte() if pooled else label_map(self._classes(stage), self._void)
        return [(row, labels) for row in rows]

    def _memory(self, stage: Stage) -> list[int]:
        """Random images of each of its classes, and none twice."""
        tiles, chosen = self._parts["train"], dict[int, None]()
        rows = sorted(self._rows(stage, "train"), key=lambda row: derive_seed(stage.seed, "memory", row))
        for label in self._classes(stage):
            showing = [row for row in rows if label in tiles[row].classes and row not in chosen]
            chosen |= dict.fromkeys(showing[: self._settings.train.replay_images])
        return list(chosen)
