"""Segmentation scores, all from one confusion matrix: a row a true class, and a column a predicted one."""

from collections.abc import Callable, Iterable
from statistics import fmean

import torch
from torch import Tensor

from stream_cssl.segmentation.protocol import VOID


@torch.no_grad()
def confusion_matrix(model: Callable[[Tensor], Tensor], batches: Iterable[tuple[Tensor, Tensor]], size: int) -> Tensor:
    counts = torch.zeros(size * size, dtype=torch.long)
    for images, labels in batches:
        pairs = labels * size + model(images).max(1).indices
        counts += pairs[labels != VOID].bincount(minlength=size * size).cpu()
    return counts.view(size, size)


def iou_by_class(confusion: Tensor) -> list[float | None]:
    """In percent. None for a class that no scored pixel has."""
    return _percent(confusion, confusion.sum(0) + confusion.sum(1) - confusion.diagonal())


def recall_by_class(confusion: Tensor) -> list[float | None]:
    return _percent(confusion, confusion.sum(1))


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def share_predicted_as(confusion: Tensor, true: slice, predicted: slice) -> float | None:
    """In percent, as a mean over the true classes, so that large ones do not decide it."""
    return mean_of_known(100 * int(row[predicted].sum()) / int(row.sum()) for row in confusion[true] if row.any())


def _percent(confusion: Tensor, totals: Tensor) -> list[float | None]:
    return [100 * int(row[at]) / int(totals[at]) if row.any() else None for at, row in enumerate(confusion)]
