"""Mild views for overhead imagery of any number of bands, made a batch at a time on the chips' device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from stream_cssl.learning.barlow_views import barlow_views
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.recipe import Recipe

_MAX_ASPECT = 4 / 3
_BAND_JITTER_SHARE = 0.25  # band ratios carry the signal, so they move less than brightness does


def view_pairs(chips: Tensor, encoder: Encoder, recipe: Recipe) -> Tensor:
    """Every chip's first view, then every chip's second."""
    if recipe.views == "barlow":
        return barlow_views(chips, encoder)
    return make_views(chips.repeat(2, 1, 1, 1), encoder, recipe)


def make_views(chips: Tensor, encoder: Encoder, recipe: Recipe) -> Tensor:
    """One random view of each chip, ready for the backbone."""
    # Jitter comes first, while the chip is small and its zero still means no light.
    images = encoder.normalise(_jitter(chips, recipe.jitter))
    if images.shape[-1] > encoder.input_size:
        images = encoder.resize(images)
    return _crop_flip_turn(images, encoder.input_size, recipe.min_crop_area)


def _jitter(chips: Tensor, strength: float) -> Tensor:
    count, bands = chips.shape[:2]
    noise = torch.empty(count, bands + 2, 1, 1, device=chips.device).uniform_(-strength, strength)
    gain = (1 + noise[:, :1]) * (1 + _BAND_JITTER_SHARE * noise[:, 2:])
    contrast = 1 + noise[:, 1:2]
    return torch.addcmul(chips.mean((2, 3), keepdim=True) * (1 - contrast) * gain, chips, contrast * gain)


def _crop_flip_turn(images: Tensor, size: int, min_area: float) -> Tensor:
    """A resized crop in one of the square's eight orientations, as a single resampling."""
    draw = torch.rand(len(images), 7, device=images.device)
    area = min_area + (1 - min_area) * draw[:, :1]
    # The aspect ratio is limited to what fits, so no crop is redrawn or clipped.
    stretch = (2 * draw[:, 1:2] - 1) * (-area.log()).clamp(max=math.log(_MAX_ASPECT))
    sides = area.sqrt() * torch.cat([stretch, -stretch], dim=1).mul(0.5).exp()
    centre = (1 - sides) * (2 * draw[:, 2:4] - 1)
    sides = torch.where(draw[:, 4:6] < 0.5, -sides, sides)

    steps = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    x, y = (centre[:, :, None] + sides[:, :, None] * steps).unbind(1)
    transposed = draw[:, 6, None, None] < 0.5
    grid = torch.stack(
        [torch.where(transposed, x[:, :, None], x[:, None, :]), torch.where(transposed, y[:, None, :], y[:, :, None])],
        dim=-1,
    )
    return functional.grid_sample(images, grid, mode="bilinear", padding_mode="border", align_corners=False)
