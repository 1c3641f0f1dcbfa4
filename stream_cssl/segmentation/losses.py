"""Losses on (batch, classes, height, width) logits. UNCE and unbiased distillation: Cermelli et al. 2020."""

import torch
from torch import Tensor

from stream_cssl.segmentation.protocol import VOID


def cross_entropy(logits: Tensor, labels: Tensor, old_outputs: int = 0) -> Tensor:
    """With `old_outputs`, this is UNCE: a background pixel may as well be any old class."""
    labelled = labels != VOID
    score = logits.gather(1, (labels * labelled)[:, None])[:, 0]
    if old_outputs:
        score = torch.where(labels == 0, logits[:, :old_outputs].logsumexp(1), score)
    return _mean_over(logits.logsumexp(1) - score, labelled)


def distillation(logits: Tensor, teacher_logits: Tensor, where: Tensor, temperature: float) -> Tensor:
    """Learning without Forgetting (Li and Hoiem 2016), among the old outputs, on the pixels of `where`."""
    student = (logits[:, : teacher_logits.shape[1]] / temperature).log_softmax(1)
    return _mean_over(-((teacher_logits / temperature).softmax(1) * student).sum(1), where)


def unbiased_distillation(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """What the teacher calls background, the student may call background or any new class."""
    old = teacher_logits.shape[1]
    background = torch.cat([logits[:, :1], logits[:, old:]], 1).logsumexp(1, keepdim=True)
    student = torch.cat([background, logits[:, 1:old]], 1).log_softmax(1)
    return -(teacher_logits.softmax(1) * student).mean()


def _mean_over(values: Tensor, where: Tensor) -> Tensor:
    return (values * where).sum() / where.sum().clamp(min=1)
