"""All that the stages of a benchmark share: settings, images, tasks and starting weights."""

from dataclasses import dataclass

import torch
from torch import Tensor

from stream_cssl.learning.encoder import Encoder
from stream_cssl.registry.card import Lineage
from stream_cssl.registry.starting_weights import begin_lineage, starting_backbone
from stream_cssl.replay.images import ImageFormat
from stream_cssl.replay.scenes.settings import BenchmarkSettings
from stream_cssl.replay.scenes.splits import Split
from stream_cssl_connectors.scene import BRIGHTNESS, UNKNOWN_UNIT
from stream_cssl_connectors.settings import ChipSettings

_IMAGES_MEASURED = 1000


@dataclass(frozen=True)
class Experiment:
    settings: BenchmarkSettings
    split: Split
    image_format: ImageFormat
    pixels: Tensor
    device: torch.device

    def images(self, rows: Tensor) -> Tensor:
        return self.pixels[rows]

    def start(self, seed: int) -> tuple[Encoder, Lineage]:
        """Statistics that have to be measured come from task 1, as they would in a stream."""
        settings, bands = self.settings, self.image_format.bands
        backbone = starting_backbone(settings.encoder, bands, settings.input_size, seed)
        units = (BRIGHTNESS if self.image_format.eight_bit else UNKNOWN_UNIT,) * len(bands)
        chips, first_task = ChipSettings(bands=bands, size=self.image_format.side), self.split.task_rows(seed)[0]
        measured = first_task[:: -(-len(first_task) // _IMAGES_MEASURED)]
        return begin_lineage(
            settings.encoder, chips, settings.input_size, backbone, units, None, lambda: self.images(measured).numpy()
        )
