"""A feed of scenes made from labelled images. Its classes change now and then, and nothing in a scene says when."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from stream_cssl.learning.batches import as_float, derive_seed
from stream_cssl.replay.scenes.experiment import Experiment
from stream_cssl.replay.scenes.settings import BenchmarkSettings

_CHIPS_IN_A_SCENE = 16
_SHORTEST, _LONGEST = 10, 20  # ordinary scenes from one shift to the next
_UPSET_SCENES = 4
_LIGHT, _TINT, _HAZE = 0.08, 0.02, 0.2
_DAY = 86_400

Kind = Literal["ordinary", "cloudy", "back-fill"]


@dataclass(frozen=True)
class Scene:
    chips: Tensor
    acquired_at: float
    clear_share: float
    kind: Kind
    begins_stretch: bool


def images_in_feed(settings: BenchmarkSettings) -> float:
    return (settings.evaluation.shifts + 1) * ((_SHORTEST + _LONGEST) / 2 + _UPSET_SCENES) * _CHIPS_IN_A_SCENE


class ShiftingFeed:
    """The chips of a scene share its light and its mix of classes, so they are correlated as real neighbours are."""

    def __init__(self, experiment: Experiment, seed: int) -> None:
        split, settings = experiment.split, experiment.settings
        self._experiment, self._random = experiment, np.random.default_rng(derive_seed("feed", seed))
        parts = ("test",) if settings.evaluation.score_on == "test" else ("train", "validation")
        rows = torch.cat([split.rows[part] for part in parts])
        self._decks = [self._deck(rows[split.labels[rows] == label]) for label in range(len(split.classes))]
        self._classes_at_once = max(len(split.classes) // split.tasks, 1)

    def scenes(self, shifts: int) -> Iterator[Scene]:
        random, day, classes = self._random, 0, list[int]()
        for _ in range(shifts + 1):
            earlier, classes = classes, self._other_classes(classes)
            kinds: list[Kind] = ["ordinary"] * int(random.integers(_SHORTEST, _LONGEST + 1))
            upset: Kind = "cloudy" if random.random() < 0.5 else "back-fill"
            at = int(random.integers(3, len(kinds)))
            kinds[at:at] = [upset] * _UPSET_SCENES
            for position, kind in enumerate(kinds):
                day += 2
                clear = random.uniform(0.1, 0.9) if kind == "cloudy" else 1.0
                is_old = kind == "back-fill"
                chips = self._chips(earlier or classes if is_old else classes, clear)
                yield Scene(chips, (day - 180 * is_old) * _DAY, clear, kind, position == 0 and bool(earlier))

    def _other_classes(self, classes: list[int]) -> list[int]:
        others = [label for label in range(len(self._decks)) if label not in classes]
        return list(self._random.choice(others, self._classes_at_once, replace=False))

    def _deck(self, rows: Tensor) -> Iterator[int]:
        """An image comes again only once its whole class has been dealt."""
        order = self._random.permutation(rows.numpy()).tolist()
        while True:
            yield from order

    def _chips(self, classes: list[int], clear: float) -> Tensor:
        random = self._random
        counts = random.multinomial(round(_CHIPS_IN_A_SCENE * clear), random.dirichlet(np.ones(len(classes))))
        rows = [row for label, count in zip(classes, counts, strict=True) for row in islice(self._decks[label], count)]
        chips = as_float(self._experiment.images(torch.tensor(rows)))
        gain = random.uniform(1 - _LIGHT, 1 + _LIGHT) * random.uniform(1 - _TINT, 1 + _TINT, (chips.shape[1], 1, 1))
        haze = _HAZE * (1 - clear)  # what a mask leaves of a cloudy day
        return (chips * torch.from_numpy(gain).float()).lerp(chips.amax((0, 2, 3), keepdim=True), haze)
