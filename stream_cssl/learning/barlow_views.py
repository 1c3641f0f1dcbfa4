"""The strong views of Barlow Twins (Zbontar et al. 2021), made a batch at a time on the chips' device.

The choices are drawn on the CPU, so that picking the images for an effect never waits for a GPU.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from stream_cssl.learning.encoder import Encoder

_MIN_AREA, _MAX_ASPECT, _CROP_ATTEMPTS = 0.08, 4 / 3, 10
_JITTER_CHANCE, _GREY_CHANCE = 0.8, 0.2
_BLUR_CHANCES, _SOLARISE_CHANCES = (1.0, 0.1), (0.0, 0.2)  # of the first view and the second
_MIN_SIGMA, _MAX_SIGMA, _SIGMA_SIZE = 0.1, 2.0, 224
_PHOTO_MEAN, _PHOTO_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LUMA = (0.299, 0.587, 0.114)


def barlow_views(chips: Tensor, encoder: Encoder) -> Tensor:
    """Every chip's first view, then every chip's second, ready for the backbone."""
    # The effects need black at 0 and white at 1, whatever the units. For photographs this undoes the normalisation.
    mean, std = _per_band(_PHOTO_MEAN, chips), _per_band(_PHOTO_STD, chips)
    photos = encoder.normalise(chips) * std + mean
    if photos.shape[-1] > 2 * encoder.input_size:  # or the crops would alias
        photos = functional.interpolate(photos, 2 * encoder.input_size, mode="bilinear", antialias=True)
    views = torch.cat([crop_and_flip(photos, encoder.input_size) for _ in range(2)]).clamp_(0, 1)
    _jitter(views)
    _apply(views, torch.rand(len(views)) < _GREY_CHANCE, lambda images: grey(images).expand_as(images))
    sigma = torch.empty(len(views)).uniform_(_MIN_SIGMA, _MAX_SIGMA) * encoder.input_size / _SIGMA_SIZE
    _apply(views, _chosen(_BLUR_CHANCES, len(chips)), blur, sigma)
    _apply(views, _chosen(_SOLARISE_CHANCES, len(chips)), lambda images: torch.minimum(images, 1 - images))
    return views.sub_(mean).div_(std)


def crop_and_flip(images: Tensor, size: int) -> Tensor:
    count = len(images)
    area = torch.empty(count, _CROP_ATTEMPTS, 1).uniform_(_MIN_AREA, 1)
    stretch = torch.empty_like(area).uniform_(-math.log(_MAX_ASPECT), math.log(_MAX_ASPECT))
    attempts = area.sqrt() * torch.cat([stretch, -stretch], dim=2).mul(0.5).exp()
    first_that_fits = (attempts <= 1).all(2).byte().argmax(1)
    sides = attempts[torch.arange(count), first_that_fits].clamp(max=1)
    centre = (1 - sides) * (2 * torch.rand(count, 2) - 1)
    sides[:, 0] *= torch.where(torch.rand(count) < 0.5, -1, 1)
    affine = torch.cat([sides.diag_embed(), centre[:, :, None]], dim=2).to(images.device)
    grid = functional.affine_grid(affine, [count, 1, size, size], align_corners=False)
    return functional.grid_sample(images, grid, mode="bicubic", padding_mode="border", align_corners=False)


def _jitter(images: Tensor) -> None:
    effects = ((brightness, 0.4), (contrast, 0.4), (saturation, 0.2), (hue, 0.1))
    jittered = torch.rand(len(images)) < _JITTER_CHANCE
    for turn in torch.rand(len(images), len(effects)).argsort(1).T:
        for index, (effect, strength) in enumerate(effects):
            _apply(images, jittered & (turn == index), effect, torch.empty(len(images)).uniform_(-strength, strength))


def brightness(images: Tensor, change: Tensor) -> Tensor:
    return (images * (1 + change)).clamp_(0, 1)


def contrast(images: Tensor, change: Tensor) -> Tensor:
    return torch.lerp(grey(images).mean((2, 3), keepdim=True), images, 1 + change).clamp_(0, 1)


def saturation(images: Tensor, change: Tensor) -> Tensor:
    return torch.lerp(grey(images), images, 1 + change).clamp_(0, 1)


def hue(images: Tensor, turns: Tensor) -> Tensor:
    """Only three bands have a hue."""
    if images.shape[1] != 3:
        return images
    red, green, blue = images.split(1, dim=1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    from_green_or_blue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(value == red, green - blue, from_green_or_blue) / chroma.clamp(min=1e-12) + 6 * turns
    wheel = (sixths + images.new_tensor([5, 3, 1]).view(3, 1, 1)) % 6
    return value - chroma * torch.minimum(wheel, 4 - wheel).clamp_(0, 1)


def grey(images: Tensor) -> Tensor:
    weights = _per_band(_LUMA, images)
    return (images * (weights / weights.sum())).sum(1, keepdim=True)


def blur(images: Tensor, sigma: Tensor) -> Tensor:
    """As two matrix products, which beat a grouped convolution and need no padding."""
    pixels = torch.arange(images.shape[-1], device=images.device)
    exponents = -0.5 * ((pixels[:, None] - pixels) / sigma).square()
    # Tails are cut off, because denormal numbers are very slow on a CPU.
    kernel = exponents.masked_fill(exponents < -12, -math.inf).softmax(-1)
    return kernel @ images @ kernel.mT


def _apply(images: Tensor, chosen: Tensor, effect: Callable[..., Tensor], *amounts: Tensor) -> None:
    rows = chosen.nonzero()[:, 0].to(images.device)
    images[rows] = effect(images[rows], *(amount[chosen].view(-1, 1, 1, 1).to(images.device) for amount in amounts))


def _chosen(chances: tuple[float, float], chips: int) -> Tensor:
    return torch.rand(2 * chips) < torch.tensor(chances).repeat_interleave(chips)


def _per_band(colours: tuple[float, float, float], images: Tensor) -> Tensor:
    values = images.new_tensor(colours).view(3, 1, 1)
    return values if images.shape[1] == 3 else values.mean().expand(images.shape[1], 1, 1)
