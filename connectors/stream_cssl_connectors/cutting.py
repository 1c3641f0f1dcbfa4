"""Cutting a scene into clear chips in physical units. Ingest and the server both use this."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from rasterio.io import DatasetReader

from stream_cssl_connectors.area import Area
from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.grid import Cells, Grid, metric_crs, pixel_size
from stream_cssl_connectors.layers import Layer, Tiles, alpha_index
from stream_cssl_connectors.masks import CLEAR_PIXELS
from stream_cssl_connectors.radiometry import check_clear_median, complete_from_file
from stream_cssl_connectors.rasters import RasterFiles
from stream_cssl_connectors.sampling import blocks_in_seeded_order
from stream_cssl_connectors.scene import Band, CloudMask, Scene

_EXAMPLES_PER_BLOCK = 4
_BLOCKS_AHEAD = 12
_SCALE_THAT_CANNOT_OVERFLOW = 1e18


@dataclass(frozen=True)
class Chips:
    pixels: NDArray[np.float32]  # (n, bands, size, size)
    valid: NDArray[np.bool_]  # (n, size, size): measured in every band, and not masked
    cells: Cells

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, which: slice | NDArray[np.bool_] | NDArray[np.int64]) -> Self:
        return type(self)(self.pixels[which], self.valid[which], self.cells[which])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([part.pixels for part in parts]),
            np.concatenate([part.valid for part in parts]),
            np.concatenate([part.cells for part in parts]),
        )


@dataclass
class _Block:
    """Neighbouring cells whose reads may be under way."""

    cells: Cells
    mask: Callable[[], Tiles] | None = None
    masked: Cells | None = None
    clear: NDArray[np.bool_] | None = None
    bands: list[Callable[[], Tiles]] = field(default_factory=list)
    alphas: list[Callable[[], Tiles]] = field(default_factory=list)


def grid_for(files: Sequence[DatasetReader], size: int, resolution: float | None) -> Grid:
    """The anchored grid for a scene's files. The resolution defaults to the finest file's, to three digits."""
    crs, *_ = [metric_crs(file) for file in files]
    return Grid(crs, resolution or float(f"{min(pixel_size(file, crs) for file in files):.3g}"), size)


def grid_without_crs(files: Sequence[DatasetReader], size: int) -> Grid | None:
    """The grid for plain pictures, which are cut as they are. None if any file has a place on Earth."""
    if any(file.crs or file.gcps[0] or file.rpcs for file in files):
        return None
    if len({file.shape for file in files}) > 1:
        raise UnusableSceneError("its files differ in size and have no coordinate system, so they cannot be lined up")
    return Grid(None, 1, size)


class ChipCutter:
    def __init__(
        self,
        files: RasterFiles,
        bands: Sequence[Band],
        mask: CloudMask | None,
        grid: Grid,
        min_clear: float,
        *,
        screen_zeros: bool = False,
    ) -> None:
        """`screen_zeros` distrusts pixels that are zero in every band, as an untagged collar or unwritten tile is."""
        self.grid = grid
        self.bands, self.scalings = zip(
            *(complete_from_file(band, files.open(band.href)) for band in bands), strict=True
        )
        self.rejected: Counter[str] = Counter()
        self.rejected_examples: list[tuple[str, Cells]] = []
        self._screen_zeros = screen_zeros
        self._first_file = files.open(bands[0].href)
        self._min_clear = min_clear
        grid = grid.snapped_to(files.open(band.href) for band in bands)
        self._layers = [Layer(files, band.href, band.index, grid, band.nodata) for band in self.bands]
        self._mask = mask and (Layer(files, mask.href, mask.index, grid, None, classes=True), CLEAR_PIXELS[mask.kind])
        # Four-band aerial files often tag near-infrared as alpha, and it is data if someone asked for it.
        alphas = {(band.href, alpha_index(files.open(band.href))) for band in bands}
        alphas -= {(band.href, band.index) for band in bands}
        self._alphas = [Layer(files, href, index, grid, 0, classes=True) for href, index in alphas if index]

    @classmethod
    def of_scene(
        cls, scene: Scene, files: RasterFiles, size: int, resolution: float | None, min_clear: float, *, cut_outs: bool
    ) -> Self:
        """With `cut_outs`, a scene too small for the anchored grid gets a grid of its own."""
        opened = [files.open(band.href) for band in scene.bands]
        grid = (grid_without_crs(opened, size) if scene.may_lack_crs else None) or grid_for(opened, size, resolution)
        grid = grid.around_cut_out(opened[0]) if cut_outs else grid
        return cls(files, scene.bands, scene.mask, grid, min_clear, screen_zeros=True)

    def cells(self, area: Area | None = None) -> Cells:
        cells = self.grid.cells_over(self._first_file, self._min_clear)
        return self.grid.centred_in(area, cells) if area else cells

    def cut(self, cells: Cells, limit: int | None = None, seed: str = "") -> Iterator[Chips]:
        """Yield clear chips a block at a time, up to `limit`. The scaling is checked after the last one."""
        left, top, _, _ = self.grid.extent(self._first_file)
        wanted = len(cells) if limit is None else limit
        centres = []
        blocks = blocks_in_seeded_order(cells, self.grid.size, (round(left, 3), round(top, 3)), limit, seed)
        ahead = partial(_ahead, wanted=lambda: wanted)
        for block in ahead(map(self._start_bands, ahead(map(self._start_mask, blocks)))):
            chips = self._finish(block)
            if chips:
                chips = chips.take(slice(wanted))
                wanted -= len(chips)
                centres.append(_one_valid_pixel_each(chips))
                yield chips
            if wanted <= 0:
                break
        if centres:
            for band, median in zip(self.bands, np.median(np.concatenate(centres), axis=0), strict=True):
                check_clear_median(band, float(median))

    def cut_block(self, cells: Cells) -> Chips | None:
        """Those of these neighbouring cells that are clear. Each file is read once, around them all."""
        return self._finish(self._start_bands(self._start_mask(cells)))

    def _start_mask(self, cells: Cells) -> _Block:
        if not self._mask:
            return _Block(cells)
        layer, is_clear = self._mask
        return _Block(cells, mask=layer.start(cells, lambda classes: is_clear(_whole_numbers(classes))))

    def _start_bands(self, block: _Block) -> _Block:
        """Only around the cells that the mask has left."""
        if block.mask:
            clear, absent = block.mask()
            clear = clear if absent is None else clear & ~absent
            keep = self._is_enough(clear)
            block.cells, block.masked, block.clear = block.cells[keep], block.cells[~keep], clear[keep]
        if len(block.cells):
            block.bands = [layer.start(block.cells) for layer in self._layers]
            block.alphas = [layer.start(block.cells) for layer in self._alphas]
        return block

    def _finish(self, block: _Block) -> Chips | None:
        if block.masked is not None:
            self._reject(block.masked, "masked")
        if not len(cells := block.cells):
            return None
        pixels, measured, all_zero = self._physical(block.bands)
        for _, transparent in (read() for read in block.alphas):
            measured &= True if transparent is None else ~transparent
        valid = measured & ~all_zero if self._screen_zeros else measured.copy()
        if block.clear is not None:
            valid &= block.clear
        keep = self._is_enough(valid)
        self._reject(cells[~keep], "nodata")
        for chip in np.flatnonzero(keep & ~measured.all(axis=(1, 2))):
            # Networks need a finite value everywhere. The chip's own mean adds no edge; `valid` records the gap.
            for band in pixels[chip]:
                band[~measured[chip]] = band[valid[chip]].mean()
        chips = Chips(pixels, valid, cells)
        return chips if keep.all() else chips.take(keep)

    def unscreened(self, cells: Cells) -> NDArray[np.float32]:
        """Neighbouring cells in physical units, with NaN where a band has no data."""
        pixels, measured, _ = self._physical([layer.start(cells) for layer in self._layers])
        return np.where(measured[:, None], pixels, np.float32("nan"))

    def _physical(
        self, bands: list[Callable[[], Tiles]]
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_], NDArray[np.bool_]]:
        """The pixels, where every band was measured, and where every band stores zero."""
        tiles = [read() for read in bands]
        count, size, _ = shape = tiles[0][0].shape
        pixels = np.empty((count, len(tiles), size, size), np.float32)
        measured, all_zero = np.ones(shape, np.bool_), np.ones(shape, np.bool_)
        for band, (stored, absent), scaling in zip(pixels.swapaxes(0, 1), tiles, self.scalings, strict=True):
            with np.errstate(over="ignore"):
                np.multiply(stored, scaling.scale, out=band, dtype=np.float32, casting="unsafe")
            if scaling.offset:
                band += np.float32(scaling.offset)
            if absent is not None:
                measured &= ~absent
            if stored.dtype.kind == "f" or not abs(scaling.scale) < _SCALE_THAT_CANNOT_OVERFLOW:
                measured &= np.isfinite(band)
            all_zero &= stored == 0
        return pixels, measured, all_zero

    def _is_enough(self, valid: NDArray[np.bool_]) -> NDArray[np.bool_]:
        counts = np.bitwise_count(np.packbits(valid.reshape(len(valid), -1), axis=1)).sum(axis=1)
        return np.asarray(counts >= max(self._min_clear * self.grid.size**2, 1))

    def _reject(self, cells: Cells, reason: str) -> None:
        self.rejected[reason] += len(cells)
        if len(cells):
            self.rejected_examples.append((reason, cells[:_EXAMPLES_PER_BLOCK]))


def _ahead(blocks: Iterator[_Block], wanted: Callable[[], int]) -> Iterator[_Block]:
    """Starts some blocks early, to hide a server's latency, but none that may not be needed."""
    started: deque[_Block] = deque()
    for block in blocks:
        started.append(block)
        while started and (len(started) > _BLOCKS_AHEAD or sum(len(each.cells) for each in started) >= wanted()):
            yield started.popleft()
    yield from started


def _whole_numbers(classes: NDArray[Any]) -> NDArray[np.uint16]:
    return np.asarray(np.nan_to_num(classes) if classes.dtype.kind == "f" else classes).astype(np.uint16, copy=False)


def _one_valid_pixel_each(chips: Chips) -> NDArray[np.float32]:
    count, bands = chips.pixels.shape[:2]
    first_valid = chips.valid.reshape(count, -1).argmax(axis=1)
    return chips.pixels.reshape(count, bands, -1)[np.arange(count), :, first_valid]
