"""From a backbone's stages to an embedding, by a linear map that is solved for and not trained.

A pretrained backbone's last stage is made for its old classes, and the earlier ones suit overhead imagery better.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_EARLIER_STAGES = 3
# Both are added to a spectrum, in units of its mean, so that directions that few chips have shown are not blown up.
_VIEW_RIDGE, _CHIP_RIDGE = 0.3, 5.0
_FLOOR = 1e-6


class Readout(nn.Module):
    def __init__(self, stages: Sequence[int], weight: Tensor, centre: Tensor) -> None:
        super().__init__()
        self.stage_numbers = list(stages)
        self.stages = nn.Buffer(torch.tensor(stages, dtype=torch.long))
        self.weight, self.centre = nn.Buffer(weight), nn.Buffer(centre)

    def forward(self, pooled: Sequence[Tensor]) -> Tensor:
        return (torch.cat(list(pooled), 1) - self.centre) @ self.weight.T

    @classmethod
    def fitted(cls, stages: Sequence[int], first: Sequence[Tensor], second: Sequence[Tensor]) -> "Readout":
        """From the pooled stages of two views of each chip. The embedding is as wide as the last stage.

        The stages get equal variance. Then what differs between the views is whitened, which shrinks it, and the
        largest directions that remain are partly whitened, so that a few cannot decide every distance.
        """
        both = [torch.cat(pair).double() for pair in zip(first, second, strict=True)]
        spreads = [(stage.var(0).sum() + _FLOOR * (stage.square().mean() + _FLOOR)).sqrt() for stage in both]
        scale = torch.cat([(1 / spread).expand(stage.shape[1]) for stage, spread in zip(both, spreads, strict=True)])
        features = torch.cat(both, 1)
        centre = features.mean(0)
        features = (features - centre) * scale

        changes = torch.sub(*features.chunk(2))
        between_views = changes.T @ changes / len(features)
        between_views.diagonal().add_(_VIEW_RIDGE * between_views.diagonal().mean() + _FLOOR / len(centre))
        root = torch.linalg.cholesky(between_views)
        whitened = torch.linalg.solve_triangular(root, features.T, upper=False)
        variances, axes = torch.linalg.eigh(whitened @ whitened.T / len(features))
        size = both[-1].shape[1]
        variances, axes = variances.flip(0)[:size].clamp(min=0), axes.flip(1)[:, :size]
        axes = axes * (variances + _CHIP_RIDGE * variances.mean() + _FLOOR).rsqrt()
        weight = torch.linalg.solve_triangular(root.T, axes, upper=True).T * scale
        return cls(stages, weight.float().contiguous(), centre.float())


def pooled_stages(backbone: Any, images: Tensor, stages: Sequence[int]) -> list[Tensor]:
    """The mean of each of these feature maps, and then the backbone's own output."""
    if not stages:
        return [backbone(images)]
    last, maps = backbone.forward_intermediates(images, indices=list(stages))
    return [*(stage.float().mean((2, 3)) for stage in maps), backbone.forward_head(last).float()]


@torch.no_grad()
def earlier_stages(backbone: Any, example: Tensor) -> list[int]:
    """Those before the last, or evenly spaced blocks of a transformer. None where timm cannot give them."""
    try:
        count = len(backbone.forward_intermediates(example, intermediates_only=True))
        gap = max(count // (_EARLIER_STAGES + 1), 1)
        stages = sorted(range(count - 1 - gap, -1, -gap)[:_EARLIER_STAGES])
        *earlier, last = pooled_stages(backbone, example, stages)
        fits = last.shape == backbone(example).shape and all(stage.ndim == 2 for stage in earlier)
    except Exception:  # timm's models fail in every way there is
        return []
    return stages if fits else []
