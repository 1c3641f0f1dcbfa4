"""A faster twin of a ResNet whose BatchNorm is frozen. It shares the weights, and computes the same up to rounding."""

from copy import deepcopy
from itertools import chain, pairwise
from typing import Any

import torch
from timm.models import ResNet
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.nn import functional

from stream_cssl.learning import winograd

_FEWEST_FOR_WINOGRAD = 8  # a smaller batch does not earn back reading the larger kernels
_EARLY_CHUNK_PIXELS = 64 * 64**2


class _Folded(nn.Module):
    """A convolution and the frozen BatchNorm after it."""

    def __init__(self, convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.convolution, self.norm = convolution, norm
        shape = convolution.kernel_size, convolution.stride, convolution.padding, convolution.dilation
        self._is_plain = shape == ((3, 3), (1, 1), (1, 1), (1, 1)) and convolution.groups == 1
        self._frozen: dict[int | None, tuple[Tensor, Tensor]] = {}

    def forward(self, maps: Tensor) -> Tensor:
        count, _, height, width = maps.shape
        is_fp32_on_cpu = maps.is_cpu and maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        is_small = count >= _FEWEST_FOR_WINOGRAD and height == width <= winograd.LARGEST_SIDE
        if self._is_plain and is_fp32_on_cpu and is_small:
            kernel, bias = self._weights(height)
            return winograd.transforms_for(height).convolve(maps, kernel) + bias[:, None, None]
        layer, maps = self.convolution, maps.contiguous(memory_format=torch.channels_last)
        return functional.conv2d(maps, *self._weights(None), layer.stride, layer.padding, layer.dilation, layer.groups)

    def _weights(self, side: int | None) -> tuple[Tensor, Tensor]:
        if side in self._frozen:
            return self._frozen[side]
        norm: Any = self.norm
        gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight, bias = self.convolution.weight * gain[:, None, None, None], norm.bias - norm.running_mean * gain
        weight = weight if side is None else winograd.transforms_for(side).kernel(weight)
        if not self.convolution.weight.requires_grad:
            self._frozen[side] = weight, bias
        return weight, bias


class _Early(nn.Module):
    """The stem and the first stage, on a few images at a time, so that their large maps stay in the cache."""

    def __init__(self, stem: nn.Module, activation: nn.Module, stage: nn.Module) -> None:
        super().__init__()
        self.stem, self.activation, self.stage = stem, activation, stage

    def forward(self, images: Tensor) -> Tensor:
        count = max(_EARLY_CHUNK_PIXELS // images[0, 0].numel(), 1)
        return torch.cat(
            [self._of(chunk).contiguous(memory_format=torch.channels_last) for chunk in images.split(count)]
        )

    def _of(self, images: Tensor) -> Tensor:
        pooled = self.stem(images)
        if pooled.requires_grad:  # pooling's backward pass is several times slower in any other layout
            pooled.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
        maps: Tensor = self.stage(self.activation(pooled))
        return maps


def folded(backbone: nn.Module) -> nn.Module:
    """The backbone itself where there is nothing to gain. Weights that need no gradient must not change afterwards."""
    norms = [layer for layer in backbone.modules() if isinstance(layer, nn.BatchNorm2d)]
    if not (type(backbone) is ResNet and norms and norms[0].weight.is_cpu) or any(norm.training for norm in norms):
        return backbone
    twin: Any = deepcopy(backbone, {id(tensor): tensor for tensor in chain(backbone.parameters(), backbone.buffers())})
    for parent in [layer for layer in twin.modules() if type(layer) in (ResNet, BasicBlock, Bottleneck, nn.Sequential)]:
        for (first, convolution), (second, norm) in pairwise(list(parent.named_children())):
            if type(convolution) is nn.Conv2d and convolution.bias is None and type(norm) is nn.BatchNorm2d:
                setattr(parent, first, _Folded(convolution, norm))
                setattr(parent, second, nn.Identity())
    if type(twin.maxpool) is nn.MaxPool2d and type(twin.act1) is nn.ReLU:
        # ReLU and the maximum commute, and after pooling there is a quarter as much to do.
        twin.layer1 = _Early(nn.Sequential(twin.conv1, twin.bn1, twin.maxpool), nn.ReLU(), twin.layer1)
        twin.conv1 = twin.bn1 = twin.act1 = twin.maxpool = nn.Identity()
    result: nn.Module = twin
    return result
