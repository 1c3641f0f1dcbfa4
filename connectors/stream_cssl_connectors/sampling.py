"""The order in which a scene's cells are read."""

import math
from collections.abc import Iterator
from hashlib import blake2b

import numpy as np

from stream_cssl_connectors.grid import Cells

_BLOCKS_PER_SAMPLE = 16
_MAX_BLOCK_PIXELS = 1024
_STRIP_PIXELS = 3072


def blocks_in_seeded_order(
    cells: Cells, size: int, file_corner: tuple[float, float], limit: int | None, seed: str
) -> Iterator[Cells]:
    """Group cells into square blocks and shuffle the blocks.

    Blocks are a power of two wide and start at the file's corner, like a COG's tiles. When few cells are wanted, those
    that straddle two blocks come last, so a sample rarely costs more than one tile a block.
    """
    if not len(cells):
        return
    cells_across = 8.0 if limit is None else min(max(math.sqrt(limit / _BLOCKS_PER_SAMPLE), 4), 8)
    block_pixels = min(2 ** math.ceil(math.log2(size * cells_across)), _MAX_BLOCK_PIXELS)
    corner = cells * size - np.round(file_corner).astype(np.int64)
    block = np.maximum(corner, 0) // block_pixels
    sparse = limit is not None and len(cells) > 2 * limit
    straddles = ((corner + size - 1) // block_pixels != block).any(axis=1) & sparse

    keys, group_of_cell, counts = np.unique(
        np.column_stack([straddles, block]), axis=0, return_inverse=True, return_counts=True
    )
    groups = np.split(cells[np.argsort(group_of_cell, kind="stable")], np.cumsum(counts)[:-1])

    def rank(group: int) -> tuple[int | bytes, ...]:
        late, column, row = keys[group].tolist()
        if limit is None or limit >= len(cells):
            # Every cell is wanted, so neighbours go together, while their tiles are still in GDAL's cache.
            return column * block_pixels // _STRIP_PIXELS, row, column
        return late, blake2b(f"{seed}/{file_corner}/{column}/{row}".encode(), digest_size=8).digest()

    for group in sorted(range(len(groups)), key=rank):
        yield groups[group]
