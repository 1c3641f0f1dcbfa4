"""Decoders for any timm backbone. Each takes its feature maps, finest first."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.segmentation.deeplabv3 import ASPP
from torchvision.ops import Conv2dNormActivation

from stream_cssl.segmentation.protocol import POOLED

_FPN_WIDTH, _FPN_LEVELS = 64, 4
_UNET_WIDTHS = (256, 128, 64, 32, 16)
_ASPP_WIDTH, _ASPP_RATES = 256, (6, 12, 18)


class Pyramid(nn.Module):
    """A backbone's last feature map of each size."""

    def __init__(self, backbone: nn.Module, fixed_size: int | None) -> None:
        super().__init__()
        self.backbone: Any = backbone
        self._fixed_size = fixed_size

    def forward(self, images: Tensor) -> list[Tensor]:
        if self._fixed_size:
            images = resized(images, (self._fixed_size, self._fixed_size))
        if not hasattr(self.backbone, "forward_intermediates"):
            return [self.backbone.forward_features(images)]
        maps = self.backbone.forward_intermediates(images, intermediates_only=True)
        return list({level.shape[-2:]: level for level in maps}.values())


def resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    if tuple(maps.shape[-2:]) == tuple(size):
        return maps
    return functional.interpolate(maps, tuple(size), mode="bilinear", antialias=maps.shape[-1] > size[-1])


class DeepLab(nn.Module):
    """DeepLabV3 (Chen et al. 2017), with its rates for an output stride of 16."""

    features = _ASPP_WIDTH

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.aspp = ASPP(channels[-1], _ASPP_RATES, _ASPP_WIDTH)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        decoded: Tensor = self.aspp(maps[-1])
        return decoded


class UNet(nn.Module):
    """Ronneberger et al. 2015. Each block doubles the size, and the last has no skip connection."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        *skips, deepest = channels[-len(_UNET_WIDTHS) :]
        widths = [deepest, *_UNET_WIDTHS[: len(skips) + 1]]
        self.blocks = nn.ModuleList(map(_Up, widths, [*reversed(skips), 0], widths[1:]))
        self.features = widths[-1]

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        *skips, decoded = maps[-len(self.blocks) :]
        for block, skip in zip(self.blocks, [*reversed(skips), None], strict=True):
            decoded = block(decoded, skip)
        return decoded


class _Up(nn.Module):
    def __init__(self, inputs: int, skipped: int, outputs: int) -> None:
        super().__init__()
        self.filters = nn.Sequential(
            Conv2dNormActivation(inputs + skipped, outputs), Conv2dNormActivation(outputs, outputs)
        )

    def forward(self, maps: Tensor, skip: Tensor | None) -> Tensor:
        if skip is None:
            maps = functional.interpolate(maps, scale_factor=2)
        else:
            maps = torch.cat([functional.interpolate(maps, skip.shape[-2:]), skip], 1)
        filtered: Tensor = self.filters(maps)
        return filtered


class Fpn(nn.Module):
    """A narrow feature pyramid (Lin et al. 2017), which costs a fraction of its backbone."""

    features = _FPN_WIDTH

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(map(_Merge, reversed(channels[-_FPN_LEVELS:])))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        decoded: Tensor = self.blocks[0](maps[-1], None)
        for block, level in zip(self.blocks[1:], reversed(maps[:-1]), strict=False):
            decoded = block(level, decoded)
        return decoded


class _Merge(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.lateral = Conv2dNormActivation(inputs, _FPN_WIDTH, 1, activation_layer=None)
        self.smooth = Conv2dNormActivation(_FPN_WIDTH, _FPN_WIDTH)

    def forward(self, level: Tensor, coarser: Tensor | None) -> Tensor:
        merged = self.lateral(level)
        smoothed: Tensor = self.smooth(merged if coarser is None else merged + resized(coarser, level.shape[-2:]))
        return smoothed


class Pooled(nn.Module):
    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.features = channels[-1]

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return maps[-1].mean((2, 3), keepdim=True)


DECODERS: dict[str, type[DeepLab | UNet | Fpn | Pooled]] = {
    "deeplabv3": DeepLab,
    "unet": UNet,
    "fpn": Fpn,
    POOLED: Pooled,
}
