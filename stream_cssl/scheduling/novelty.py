"""Whether the last scenes are unlike those before them.

A scene is one observation, since its chips are correlated. So the usual spread is measured between whole scenes.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

CHIPS_IN_A_SIGNATURE, FEWEST_CHIPS = 32, 8
SUSPECTS = 3  # scenes in a row that must be new
_FEWEST_REFERENCES, _MOST_REFERENCES = 4, 32
_LEAST_CLEAR_SHARE = 0.7
_BACK_FILL_SECONDS = 7 * 86_400
_RECENT_SCENES = 5
_FALSE_ALARM_RATE = 1 / 2000  # if the logarithms of the distances were normal; their tails are heavier
_RIDGE, _LEAST_DISTANCE = 0.3, 1e-3
_DRAWS = 200_000


@dataclass(frozen=True)
class Witness:
    place: int  # in the feed
    acquired_at: float
    signature: NDArray[np.float32]


@dataclass(frozen=True)
class Judgement:
    witnesses: list[Witness]  # to pass with the next scene
    score: float | None = None  # above 1 is a shift, which begins with the first witness

    @property
    def shifted(self) -> bool:
        return self.score is not None and self.score > 1


def signature_of(embeddings: NDArray[np.float32]) -> NDArray[np.float32]:
    directions = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(min=1e-12)
    return np.asarray(directions.mean(0), np.float32)


def can_witness(witnesses: Sequence[Witness], acquired_at: float, chips: int, clear_share: float) -> bool:
    """Not a sliver, a cloudy scene or a back-fill. The median keeps one wrong date from making all the rest old."""
    if chips < FEWEST_CHIPS or clear_share < _LEAST_CLEAR_SHARE:
        return False
    recent = [witness.acquired_at for witness in witnesses[-_RECENT_SCENES:]]
    return len(recent) < SUSPECTS or acquired_at >= statistics.median(recent) - _BACK_FILL_SECONDS


def judge(witnesses: Sequence[Witness], newest: Witness) -> Judgement:
    scenes = [*witnesses, newest][-(_MOST_REFERENCES + SUSPECTS) :]
    references = len(scenes) - SUSPECTS
    if references < _FEWEST_REFERENCES:
        return Judgement(scenes)
    usual, new = np.split(np.log(_distances(np.stack([scene.signature for scene in scenes]), references)), [references])
    score = (new.min() - usual.mean()) / max(usual.std(ddof=1), 1e-3) / _critical_deviations(references)
    return Judgement(scenes[references:] if score > 1 else scenes, float(score))


def _distances(signatures: NDArray[np.float32], references: int) -> NDArray[np.float64]:
    """Of each scene from the nearest blend of the other references, so that a new mix of known ground is not new."""
    centred = signatures.astype(np.float64) - signatures[:references].mean(0)
    ridge = _RIDGE * np.square(centred[:references]).sum(1).mean() + _LEAST_DISTANCE**2
    distances = []
    for at, signature in enumerate(centred):
        gaps = centred[[other for other in range(references) if other != at]] - signature
        weights = np.linalg.solve(gaps @ gaps.T + ridge * np.eye(len(gaps)), np.ones(len(gaps)))
        distances.append(np.linalg.norm(weights @ gaps / weights.sum()))
    return np.maximum(distances, _LEAST_DISTANCE)


@cache
def _critical_deviations(references: int) -> float:
    """Simulated, to allow for a mean and a deviation that come from so few scenes."""
    random = np.random.default_rng(0)
    mean = random.normal(size=_DRAWS) / np.sqrt(references)
    deviation = np.sqrt(random.chisquare(references - 1, _DRAWS) / (references - 1))
    return float(np.quantile((random.normal(size=(SUSPECTS, _DRAWS)).min(0) - mean) / deviation, 1 - _FALSE_ALARM_RATE))
