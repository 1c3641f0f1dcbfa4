"""The module that users get: chips in physical units in, embeddings out."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


class Encoder(nn.Module):
    """Preprocessing lives here, so training, the server and users' programs cannot disagree about it."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, mean: Sequence[float], std: Sequence[float], input_size: int) -> None:
        super().__init__()
        self.backbone = backbone.eval()
        self.input_size = input_size
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))
        with torch.no_grad():
            self.embedding_size: int = backbone(torch.zeros(1, len(mean), input_size, input_size)).shape[-1]
        self.alignment = nn.Linear(self.embedding_size, self.embedding_size).requires_grad_(False)
        nn.init.eye_(self.alignment.weight)
        nn.init.zeros_(self.alignment.bias)
        self.eval()

    def forward(self, chips: Tensor) -> Tensor:
        """(..., bands, height, width) to (..., embedding_size)"""
        chips = torch.as_tensor(chips, dtype=self.mean.dtype, device=self.mean.device)
        if chips.ndim < 3 or chips.shape[-3] != len(self.mean):
            raise ValueError(f"expected chips shaped (..., {len(self.mean)}, height, width), got {tuple(chips.shape)}")
        images = self.resize(self.normalise(chips.reshape(-1, *chips.shape[-3:])))
        embeddings: Tensor = self.alignment(self.backbone(images.contiguous(memory_format=torch.channels_last)))
        return embeddings.reshape(*chips.shape[:-3], self.embedding_size)

    def normalise(self, chips: Tensor) -> Tensor:
        return (chips - self.mean) / self.std

    def resize(self, images: Tensor) -> Tensor:
        size = (self.input_size, self.input_size)
        if images.shape[-2:] == size:
            return images
        return functional.interpolate(images, size, mode="bilinear", antialias=images.shape[-1] > self.input_size)
