"""Images with the labels that one step may see."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from stream_cssl.learning.batches import as_float
from stream_cssl.segmentation.protocol import VOID
from stream_cssl.segmentation.views import central_windows, look_through, random_windows


@dataclass(frozen=True)
class Pictures:
    pixels: Tensor
    masks: Tensor
    aspects: Tensor


def label_map(labelled: range, void: int, unseen: int = 0) -> Tensor:
    """From a mask's value to its label. Earlier classes become background."""
    labels = torch.arange(VOID + 1)
    labels[: labelled.start], labels[labelled.stop :], labels[VOID] = 0, unseen, void
    return labels.to(torch.uint8)


@dataclass(frozen=True)
class Examples:
    pictures: Pictures
    rows: Tensor
    label_maps: Tensor  # one a row, since a replayed image keeps the labels of its own step
    size: int
    device: torch.device
    one_label_an_image: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, places: Tensor) -> "Examples":
        return replace(self, rows=self.rows[places], label_maps=self.label_maps[places])

    def view(self, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """Images and labels: training views with a generator, and otherwise the central squares."""
        pictures, aspects = self.pictures, self.pictures.aspects[self.rows]
        pixels, masks = (stored[self.rows].to(self.device) for stored in (pictures.pixels, pictures.masks))
        windows = random_windows(aspects, generator) if generator else central_windows(aspects)
        images, masks = look_through(windows, as_float(pixels), masks, self.size)
        masks = masks[:, :1, :1] if self.one_label_an_image else masks
        return images, self.label_maps.to(self.device).long().gather(1, masks.flatten(1)).view_as(masks)

    def batches(self, most: int, generator: torch.Generator | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Every example once, in batches of near-equal size. A generator also shuffles them."""
        order = torch.randperm(len(self), generator=generator) if generator else torch.arange(len(self))
        for places in order.tensor_split(-(-len(self) // most)) if len(self) else ():
            yield self.only(places).view(generator)
