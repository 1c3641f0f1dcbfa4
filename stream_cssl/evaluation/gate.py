"""Whether a candidate may serve, and whether it keeps its space."""

import math
from collections.abc import Mapping

from torch import Tensor

from stream_cssl.evaluation.exam import Answers, Exam
from stream_cssl.registry.card import Compatibility, GateResult

_STANDARD_ERRORS, _WIDEST_MARGIN = 2, 5.0
_LEAST_SHARE_OF_RANK = 0.5
_TITLES = {"serving": "the serving version", "start": "the starting weights"}


def assess(exam: Exam, candidate: Answers, references: Mapping[str, Answers], tolerance: float) -> GateResult:
    """`references` are `serving` and `start`, where they exist."""
    result = GateResult(measure=exam.measure, examples=len(exam.chips))
    if not candidate.finite:
        return result.failing("not_finite", "its embeddings are not finite")
    usable = {name: answers for name, answers in references.items() if answers.finite}
    points = {name: exam.points(answers, answers) for name, answers in {"candidate": candidate, **usable}.items()}
    result.scores = {name: round(float(values.mean()), 2) for name, values in points.items()}
    result.effective_rank = rank = round(candidate.effective_rank, 1)
    usual_rank = min((answers.effective_rank for answers in usable.values()), default=0)
    if rank < _LEAST_SHARE_OF_RANK * usual_rank:
        return result.failing("collapsed", f"its embeddings collapsed from {usual_rank:.0f} directions to {rank:.0f}")
    for name in usable:
        lost = points[name] - points["candidate"]
        # Held-out chips are a sample of the feed, so they get a sample's margin. A probe is taken at its word.
        if lost.mean() > max(tolerance, _margin(lost) if exam.labels is None else 0):
            scores = f"{result.scores['candidate']:.1f} against {result.scores[name]:.1f} on the {exam.measure}"
            return result.failing(f"below_{name}", f"it is worse than {_TITLES[name]}, {scores}")
    return result


def compatibility(exam: Exam, candidate: Answers, anchor: Answers, space: str, tolerance: float) -> Compatibility:
    """The candidate's queries in an index of the space's first version, against that version's own queries."""
    lost = exam.points(anchor, anchor) - exam.points(candidate, anchor)
    # A new space costs users their indexes, and every version is another chance of bad luck, so the loss must be sure.
    kept = float(lost.mean()) <= tolerance + _margin(lost)
    return Compatibility(space=space, measure=exam.measure, points_lost=round(float(lost.mean()), 2), kept=kept)


def _margin(losses: Tensor) -> float:
    return min(_STANDARD_ERRORS * float(losses.std()) / math.sqrt(len(losses)), _WIDEST_MARGIN)
