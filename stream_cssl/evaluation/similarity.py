"""Linear centred kernel alignment (Kornblith et al. 2019), summed over batches as in Nguyen et al. 2021."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from stream_cssl.evaluation.layers import Layer, watching

FEWEST_IMAGES = 4  # in a batch


@torch.no_grad()
def cka_by_layer(
    first: nn.Module, second: nn.Module, layers: Sequence[Layer], batches: Iterable[Tensor]
) -> list[float]:
    """An image is a sample, and a layer's whole output is its features. 1 means equal up to rotation and scale."""
    sums = torch.zeros(3, len(layers), dtype=torch.float64)
    for images in batches:
        a, b = (_centred_grams(network, layers, images) for network in (first, second))
        sums += torch.stack([a * b, a * a, b * b]).sum((2, 3)) / (len(images) * (len(images) - 3))
    return (sums[0] / (sums[1] * sums[2]).sqrt()).nan_to_num().tolist()


def _centred_grams(network: nn.Module, layers: Sequence[Layer], images: Tensor) -> Tensor:
    """The inner product of two of these is the unbiased estimate of HSIC (Székely and Rizzo 2014)."""
    by_module = {}

    def keep_gram(name: str, output: Any) -> None:
        features = (output if isinstance(output, Tensor) else output[0]).reshape(len(images), -1)
        features = features - features.mean(0)  # only for precision
        by_module[name] = (features @ features.T).cpu().double()

    outputs, count = [layer.modules[-1] for layer in layers], len(images)
    with watching(network, outputs, keep_gram):
        network(images)
    off_diagonal = 1 - torch.eye(count)
    grams = torch.stack([by_module[name] for name in outputs]) * off_diagonal
    means = grams.sum(1, keepdim=True) / (count - 2)
    return (grams - means - means.mT + means.sum(2, keepdim=True) / (count - 1)) * off_diagonal
