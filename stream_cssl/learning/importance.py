"""Elastic weight consolidation (Kirkpatrick et al. 2017): which weights matter, and how far they have moved."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn


def mean_gradients(module: nn.Module, losses: Iterable[Tensor], power: int) -> dict[str, Tensor]:
    """Each parameter's absolute gradient to that power, averaged over the batches' losses that are finite."""
    parameters = dict(module.named_parameters())
    sums, batches = {name: torch.zeros_like(parameter) for name, parameter in parameters.items()}, 0
    for loss in losses:
        gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
        if nn.utils.get_total_norm(gradients).square().isfinite():
            batches += 1
            for total, gradient in zip(sums.values(), gradients, strict=True):
                total.add_(gradient.abs().pow_(power))
    return {name: total / max(batches, 1) for name, total in sums.items()}


def weighted_drift(module: nn.Module, anchors: Mapping[str, Tensor], importance: Mapping[str, Tensor]) -> Tensor:
    """The sum of importance times squared distance from the anchor, over the parameters that `importance` names."""
    parameters = dict(module.named_parameters())
    return torch.stack([(importance[n] * (parameters[n] - anchors[n]).square()).sum() for n in importance]).sum()
