"""The last layer, which grows with each step."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class Classifier(nn.Module):
    """`weight[c]` is always class c's. A `patch` above 1 makes it a transposed convolution, as in ERFNet."""

    def __init__(self, features: int, outputs: int, patch: int, weight_norm: bool) -> None:
        super().__init__()
        bound = 1 / math.sqrt(features)
        self.weight = nn.Parameter(torch.empty(outputs, features, patch, patch).uniform_(-bound, bound))
        self.bias = None if weight_norm else nn.Parameter(torch.zeros(outputs))

    def forward(self, maps: Tensor) -> Tensor:
        weight: Tensor = self.weight
        patch = weight.shape[-1]
        if self.bias is None:
            weight = functional.normalize(weight, dim=(1, 2, 3))  # type: ignore[arg-type]
        if patch == 1:
            return functional.conv2d(maps, weight, self.bias)
        return functional.conv_transpose2d(maps, weight.transpose(0, 1), self.bias, stride=patch)

    @torch.no_grad()
    def grown(self, outputs: int, from_background: bool) -> "Classifier":
        """`from_background` is MiB's start: the new classes and the background share what the background had."""
        old, features, patch, _ = self.weight.shape
        grown = Classifier(features, outputs, patch, weight_norm=self.bias is None)
        grown.weight[:old] = self.weight
        if from_background:
            grown.weight[old:] = self.weight[0]
        if self.bias is not None and grown.bias is not None:
            grown.bias[:old] = self.bias
            if from_background:
                grown.bias[[0, *range(old, outputs)]] = self.bias[0] - math.log(outputs - old + 1)
        return grown
