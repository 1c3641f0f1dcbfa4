"""The module that users get: chips in physical units in, embeddings out."""

from collections.abc import Mapping, Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

from stream_cssl.learning.folding import folded
from stream_cssl.learning.readout import Readout, pooled_stages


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
        self.readout: Readout | None = None
        self.alignment = nn.Linear(self.embedding_size, self.embedding_size).requires_grad_(False)
        self.reset_alignment()
        self.eval()

    def forward(self, chips: Tensor) -> Tensor:
        """(..., bands, height, width) to (..., embedding_size)"""
        chips = torch.as_tensor(chips, dtype=self.mean.dtype, device=self.mean.device)
        if chips.ndim < 3 or chips.shape[-3] != len(self.mean):
            raise ValueError(f"expected chips shaped (..., {len(self.mean)}, height, width), got {tuple(chips.shape)}")
        images = self.resize(self.normalise(chips.reshape(-1, *chips.shape[-3:])))
        embeddings = self.embed_images(images.contiguous(memory_format=torch.channels_last))
        return embeddings.reshape(*chips.shape[:-3], self.embedding_size)

    def embed_images(self, images: Tensor) -> Tensor:
        """For a batch that has been normalised and resized."""
        if self.readout:
            features = self.readout(pooled_stages(self.backbone, images, self.readout.stage_numbers))
        else:
            features = self.backbone(images)
        embeddings: Tensor = self.alignment(features)
        return embeddings

    def frozen_twin(self) -> "Encoder":
        """A copy that is faster on large batches, and is only for embedding."""
        twin = deepcopy(self).eval().requires_grad_(False)
        twin.backbone = folded(twin.backbone)
        return twin

    def load_weights(self, state: Mapping[str, Tensor]) -> None:
        """With their readout, if they have one."""
        self.readout = None
        if "readout.stages" in state:
            shaped = (torch.empty_like(state[f"readout.{name}"]) for name in ("weight", "centre"))
            self.readout = Readout(state["readout.stages"].tolist(), *shaped)
        self.load_state_dict(state)

    def reset_alignment(self) -> None:
        nn.init.eye_(self.alignment.weight)
        nn.init.zeros_(self.alignment.bias)

    def normalise(self, chips: Tensor) -> Tensor:
        return (chips - self.mean) / self.std

    def resize(self, images: Tensor) -> Tensor:
        size = (self.input_size, self.input_size)
        if images.shape[-2:] == size:
            return images
        return functional.interpolate(images, size, mode="bilinear", antialias=images.shape[-1] > self.input_size)
