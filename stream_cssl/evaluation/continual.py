"""Eqs. 7 to 9 of the first paper. `matrix[l][j]` is the accuracy on task j after learning task l.

Each function gives a value for every l. Entries above the diagonal, of tasks still to come, play no part.
"""

from collections.abc import Sequence
from statistics import fmean

Matrix = Sequence[Sequence[float]]


def average_accuracy(matrix: Matrix) -> list[float]:
    """Eq. 7, with the 1/l that the paper leaves out."""
    return [fmean(row[: learnt + 1]) for learnt, row in enumerate(matrix)]


def forgetting(matrix: Matrix) -> list[float | None]:
    """Eq. 8: how far the earlier tasks are below their best since they were learnt."""
    return [
        fmean(max(earlier[task] for earlier in matrix[task:learnt]) - row[task] for task in range(learnt))
        if learnt
        else None
        for learnt, row in enumerate(matrix)
    ]


def intransigence(matrix: Matrix, joint: Matrix) -> list[float | None]:
    """Eq. 9: how far the newest task is below a model that trained on all tasks so far together."""
    return [joint[task][task] - matrix[task][task] if task else None for task in range(len(matrix))]
