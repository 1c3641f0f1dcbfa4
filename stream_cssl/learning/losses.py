"""Losses on the cross-correlation of two batches of features.

Barlow Twins: Zbontar et al. 2021. Decoupled distillation: "A Plasticity-Aware Method for Continual Self-Supervised
Learning in Remote Sensing", whose equation numbers these are.
"""

import torch
from torch import Tensor

_VARIANCE_FLOOR = 1e-8


def barlow_twins_loss(z1: Tensor, z2: Tensor, off_diagonal: float = 0.1) -> Tensor:
    """Eq. 1, for the (batch, features) projections of two views."""
    return correlation_loss(z1, z2, 1.0, off_diagonal)


def decoupled_distillation_loss(
    predicted: Tensor, frozen: Tensor, common: int = 1433, off_diagonal: float = 0.1
) -> Tensor:
    """Half the sum of Eqs. 4 and 5, for one view. No gradient reaches `frozen`."""
    common_term, specific_term = decoupled_terms(predicted, frozen, common, off_diagonal)
    return (common_term + specific_term) / 2


def decoupled_terms(predicted: Tensor, frozen: Tensor, common: int, off_diagonal: float) -> tuple[Tensor, Tensor]:
    """Eq. 4 ties the first `common` features to the frozen model's. Eq. 5 sets the others free of it."""
    _check_shapes(predicted, frozen)
    if not 0 <= common <= predicted.shape[1]:
        raise ValueError(f"common is {common}, but there are {predicted.shape[1]} features; pass about 70% of that")
    frozen = frozen.detach()
    return (
        correlation_loss(predicted[:, :common], frozen[:, :common], 1.0, off_diagonal),
        correlation_loss(predicted[:, common:], frozen[:, common:], 0.0, off_diagonal),
    )


def correlation_loss(a: Tensor, b: Tensor, diagonal_target: float, off_diagonal: float) -> Tensor:
    """Squared distance of the diagonal from its target, plus the weighted squares of all other entries."""
    _check_shapes(a, b)
    with torch.autocast(a.device.type, enabled=False):
        dtype = torch.promote_types(torch.result_type(a, b), torch.float32)
        a, b = _unit_columns(a.to(dtype)), _unit_columns(b.to(dtype))
        diagonal = (a * b).sum(0)
        batch, features = a.shape
        # The squares of a.T @ b sum to the inner product of the two Gram matrices, which are only batch x batch.
        all_squares = ((a @ a.T) * (b @ b.T)).sum() if batch < features else (a.T @ b).square().sum()
        return (diagonal - diagonal_target).square().sum() + off_diagonal * (all_squares - diagonal.square().sum())


def _unit_columns(z: Tensor) -> Tensor:
    centred = z - z.mean(0)
    return centred * torch.rsqrt(centred.square().sum(0) + len(z) * _VARIANCE_FLOOR)


def _check_shapes(a: Tensor, b: Tensor) -> None:
    if a.ndim != 2 or a.shape != b.shape or len(a) < 2:
        raise ValueError(
            f"need two (batch, features) tensors of one shape and a batch of at least 2, "
            f"got {tuple(a.shape)} and {tuple(b.shape)}"
        )
