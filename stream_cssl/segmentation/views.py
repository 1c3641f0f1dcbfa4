"""Square views of images and their masks, made a batch at a time.

Images are stored stretched to squares, so that they fit one array. `aspects` holds each one's true width over height.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

_MIN_AREA, _MAX_AREA, _MAX_RATIO = 0.5, 2.0, 4 / 3
_DRAWS = 64


def random_windows(aspects: Tensor, generator: torch.Generator) -> Tensor:
    """A random resized crop and flip of each image, as affine maps. A draw that does not fit is redrawn."""
    areas, ratios = torch.rand(2, len(aspects), _DRAWS, generator=generator)
    areas = _MIN_AREA + (_MAX_AREA - _MIN_AREA) * areas
    stretches = ((2 * ratios - 1) * math.log(_MAX_RATIO)).exp() / aspects[:, None]
    drawn = torch.stack([areas * stretches, areas / stretches], -1).sqrt()
    # No draw fits a panorama.
    sides = torch.cat([drawn, _largest(aspects, aspects.clamp(1 / _MAX_RATIO, _MAX_RATIO))[:, None]], 1)
    sides = sides[torch.arange(len(sides)), (sides <= 1).all(-1).int().argmax(1)]
    place = torch.rand(len(aspects), 3, generator=generator)
    centres = (1 - sides) * (2 * place[:, :2] - 1)
    sides[:, 0] *= torch.where(place[:, 2] < 0.5, -1, 1)
    return _affine(sides, centres)


def central_windows(aspects: Tensor) -> Tensor:
    return _affine(_largest(aspects, torch.ones_like(aspects)), torch.zeros(len(aspects), 2))


def look_through(windows: Tensor, images: Tensor, masks: Tensor, size: int) -> tuple[Tensor, Tensor]:
    grid = functional.affine_grid(windows.to(images.device), [len(images), 1, size, size], align_corners=False)
    images = functional.grid_sample(images, grid, "bilinear", "border", align_corners=False)
    masks = functional.grid_sample(masks[:, None].float(), grid, "nearest", "border", align_corners=False)
    return images, masks[:, 0].long()


def _largest(aspects: Tensor, ratios: Tensor) -> Tensor:
    return torch.stack([ratios / aspects, aspects / ratios], -1).clamp(max=1)


def _affine(sides: Tensor, centres: Tensor) -> Tensor:
    return torch.cat([sides.diag_embed(), centres[:, :, None]], 2)
