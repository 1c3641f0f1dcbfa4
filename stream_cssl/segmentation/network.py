"""A segmenter: input statistics, an encoder, a decoder and a classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stream_cssl.learning.backbones import fixes_input_size, random_backbone
from stream_cssl.learning.batches import as_float, filled
from stream_cssl.segmentation import erfnet
from stream_cssl.segmentation.classifier import Classifier
from stream_cssl.segmentation.decoders import DECODERS, Pyramid, resized
from stream_cssl.segmentation.protocol import POOLED, tile_windows


@dataclass(frozen=True)
class Blueprint:
    """All of a segmenter but its weights."""

    network: str
    backbone: str | None
    backbone_size: int  # the input size that the backbone was built for
    input_size: int
    tile_size: int | None  # what became `input_size` in training; None for photographs, which have no one scale
    bands: tuple[str, ...]  # of the images, in file order
    read_bands: tuple[int, ...]  # the places of those that the encoder reads
    mean: tuple[float, ...]
    std: tuple[float, ...]
    classes: tuple[str, ...]  # every step's, in the order of the outputs
    mask_values: tuple[int, ...]
    weight_norm: bool = False


class Segmenter(nn.Module):
    encoder: nn.Module
    decoder: nn.Module
    mean: Tensor
    std: Tensor
    read_bands: Tensor

    def __init__(self, blueprint: Blueprint, outputs: int) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.register_buffer("mean", torch.tensor(blueprint.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(blueprint.std).view(-1, 1, 1), persistent=False)
        self.register_buffer("read_bands", torch.tensor(blueprint.read_bands), persistent=False)
        bands, patch = len(blueprint.read_bands), 1
        if blueprint.backbone:
            self.encoder = _pyramid(blueprint.backbone, blueprint)
            with torch.no_grad():
                maps = self.encoder.eval()(torch.zeros(1, bands, blueprint.input_size, blueprint.input_size))
            self.decoder = decoder = DECODERS[blueprint.network]([level.shape[1] for level in maps])
            features = decoder.features
        elif blueprint.network == POOLED:
            self.encoder, self.decoder = erfnet.erfnet_encoder(bands), nn.AdaptiveAvgPool2d(1)
            features = erfnet.FEATURES
        else:
            self.encoder, self.decoder = erfnet.erfnet_encoder(bands), erfnet.erfnet_decoder()
            features, patch = erfnet.DECODED_FEATURES, 2
        self.classifier = Classifier(features, outputs, patch, blueprint.weight_norm)
        self.eval()

    @property
    def outputs(self) -> int:
        return len(self.classifier.weight)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.blueprint.classes[: self.outputs]

    @property
    def parts(self) -> tuple[str, str]:
        """The modules whose children are the layers."""
        return "encoder.backbone" if self.blueprint.backbone else "encoder", "decoder"

    def forward(self, images: Tensor) -> Tensor:
        """(batch, bands, height, width) at the training scale, to fp32 logits of that height and width."""
        normalised = (images.index_select(1, self.read_bands) - self.mean) / self.std
        features = self.encoder(normalised.contiguous(memory_format=torch.channels_last))
        logits: Tensor = self.classifier(self.decoder(features)).float()
        return logits if self.blueprint.network == POOLED else resized(logits, images.shape[-2:])

    @torch.no_grad()
    def segment(self, image: Any) -> Tensor:
        """One (bands, height, width) image of any size, valued as the training files were, to its mask."""
        image = image if isinstance(image, Tensor) else np.asarray(image)
        blueprint = self.blueprint
        if image.ndim != 3 or len(image) != len(blueprint.bands):
            raise ValueError(f"expected an image shaped ({len(blueprint.bands)}, height, width), got {image.shape}")
        values = torch.tensor(blueprint.mask_values, dtype=torch.int32)
        mask = torch.empty(image.shape[1:], dtype=torch.int32)
        height, width = mask.shape
        side = blueprint.tile_size or min(height, width)
        for rows, columns in tile_windows(height, width, blueprint.tile_size or max(height, width)):
            part = image[:, rows, columns]
            tile = as_float(part if isinstance(part, Tensor) else torch.from_numpy(part.copy())).to(self.mean)
            blocks = [max(round(length * blueprint.input_size / side / erfnet.STRIDE), 1) for length in tile.shape[1:]]
            logits = self(resized(filled(tile)[None], [count * erfnet.STRIDE for count in blocks]))
            mask[rows, columns] = values[resized(logits, tile.shape[1:])[0].max(0).indices.cpu()]
        return mask


def _pyramid(name: str, blueprint: Blueprint) -> Pyramid:
    size, fixed = blueprint.backbone_size, fixes_input_size(name)
    dilated = {"output_stride": 16} if blueprint.network == "deeplabv3" and not fixed else {}
    return Pyramid(random_backbone(name, len(blueprint.read_bands), size, **dilated), size if fixed else None)
