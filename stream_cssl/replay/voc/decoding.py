"""Tiles as squares in the cache, each with its mask as one more band."""

from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path

import torch
from torch import Tensor

from stream_cssl.errors import UserError
from stream_cssl.learning.batches import filled
from stream_cssl.learning.devices import resident_if_it_fits
from stream_cssl.replay.cache import DecodedFiles
from stream_cssl.replay.images import ImageFormat, as_square, central_square, open_image
from stream_cssl.replay.voc.catalogue import Tile
from stream_cssl.replay.voc.legend import Legend
from stream_cssl.replay.voc.masks import as_classes, open_mask
from stream_cssl.segmentation.examples import Pictures
from stream_cssl.segmentation.protocol import VOID

_TILES_AT_ONCE = 32


class DecodedTiles:
    """`cropped` keeps each tile's central square. Otherwise the whole of it is stretched."""

    def __init__(
        self, cache: Path, tiles: Sequence[Tile], legend: Legend, wanted: ImageFormat, side: int, cropped: bool
    ) -> None:
        self._tiles, self._legend, self._wanted, self._side, self._cropped = tiles, legend, wanted, side, cropped
        by_file = [list(group) for _, group in groupby(tiles, lambda tile: tile.pair)]
        self._groups = [g[at : at + _TILES_AT_ONCE] for g in by_file for at in range(0, len(g), _TILES_AT_ONCE)]
        stamps = [((status := g[0].pair.mask.stat()).st_size, status.st_mtime_ns) for g in by_file]
        self._files = DecodedFiles(
            cache,
            [group[0].pair.image for group in self._groups],
            lambda at: self._decode(self._groups[at]),
            (len(tiles), len(wanted.bands) + 1, side, side),
            wanted.eight_bit,
            variant=(stamps, [tile.window for tile in tiles], legend.values, legend.void_values, cropped),
        )

    @property
    def seconds_left(self) -> float:
        # Reading the mask and resizing cost about as much again.
        return 0 if self._files.exists else 2 * len(self._tiles) * self._wanted.seconds_to_decode

    def load(self, device: torch.device, advance: Callable[[float], None]) -> tuple[Pictures, str]:
        seconds = self.seconds_left / len(self._groups)
        stored, digest = self._files.load(lambda groups: advance(groups * seconds))
        stored = resident_if_it_fits(stored, device)
        aspects = [1.0 if self._cropped else tile.width / tile.height for tile in self._tiles]
        return Pictures(stored[:, :-1], stored[:, -1], torch.tensor(aspects)), digest

    def _decode(self, tiles: Sequence[Tile]) -> Tensor:
        pair, shape = tiles[0].pair, tiles[0].shape
        with open_mask(pair.mask) as (_, read):
            masks = [as_classes(read(tile.window), self._legend) for tile in tiles]
        with open_image(pair.image, self._wanted) as (image_shape, read):
            if tuple(image_shape) != tuple(shape):
                raise UserError(
                    f"{pair.image} is {image_shape[1]} x {image_shape[0]} px, and its mask {pair.mask.name} is "
                    f"{shape[1]} x {shape[0]}; put them on one grid, or move them away"
                )
            return torch.stack([self._square(read(t.window), mask) for t, mask in zip(tiles, masks, strict=True)])

    def _square(self, image: Tensor, mask: Tensor) -> Tensor:
        if image.is_floating_point():
            image, mask = filled(image), mask.masked_fill(image.isnan().all(0), VOID)
        image, mask = (central_square(part) if self._cropped else part for part in (image, mask[None]))
        return torch.cat([as_square(image, self._side), as_square(mask, self._side, "nearest-exact")])
