"""Cutting a scene into clear chips in physical units. Ingest and the server both use this."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from rasterio.io import DatasetReader

from stream_cssl_connectors.area import Area
from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.grid import Cells, Grid, PixelWindow, metric_crs, pixel_size
from stream_cssl_connectors.masks import CLEAR_PIXELS
from stream_cssl_connectors.radiometry import check_clear_median, complete_from_file
from stream_cssl_connectors.rasters import Layer, RasterFiles, alpha_index
from stream_cssl_connectors.sampling import blocks_in_seeded_order
from stream_cssl_connectors.scene import Band, CloudMask, Scene

_EXAMPLES_PER_BLOCK = 4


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
        for block in blocks_in_seeded_order(cells, self.grid.size, (round(left, 3), round(top, 3)), limit, seed):
            if wanted <= 0:
                break
            chips = self.cut_block(block)
            if chips:
                chips = chips.take(slice(wanted))
                wanted -= len(chips)
                centres.append(_one_valid_pixel_each(chips))
                yield chips
        if centres:
            for band, median in zip(self.bands, np.median(np.concatenate(centres), axis=0), strict=True):
                check_clear_median(band, float(median))

    def cut_block(self, cells: Cells) -> Chips | None:
        """Those of these neighbouring cells that are clear. Each file is read once, around them all."""
        clear = np.ones((len(cells), self.grid.size, self.grid.size), np.bool_)
        if self._mask:
            layer, is_clear = self._mask
            classes = self._read(layer, cells)
            clear = is_clear(np.nan_to_num(classes).astype(np.uint16)) & ~np.isnan(classes)
            keep = self._judge(cells, clear, "masked")
            cells, clear = cells[keep], clear[keep]
            if not len(cells):
                return None

        pixels, all_zero = self.unscreened(cells)
        measured = np.asarray(np.isfinite(pixels).all(axis=1))
        for alpha in self._alphas:
            measured &= ~np.isnan(self._read(alpha, cells))
        valid = clear & measured & ~all_zero if self._screen_zeros else clear & measured
        keep = self._judge(cells, valid, "nodata")
        for chip in np.flatnonzero(keep & ~measured.all(axis=(1, 2))):
            # Networks need a finite value everywhere. The chip's own mean adds no edge; `valid` records the gap.
            pixels[chip][:, ~measured[chip]] = pixels[chip][:, valid[chip]].mean(axis=1, keepdims=True)
        chips = Chips(pixels, valid, cells)
        return chips if keep.all() else chips.take(keep)

    def unscreened(self, cells: Cells) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Neighbouring cells in physical units, NaN where there is no data, and where every band stores zero."""
        size = self.grid.size
        pixels = np.empty((len(cells), len(self._layers), size, size), np.float32)
        all_zero = np.ones((len(cells), size, size), np.bool_)
        for at, (layer, scaling) in enumerate(zip(self._layers, self.scalings, strict=True)):
            stored = self._read(layer, cells)
            all_zero &= stored == 0
            pixels[:, at] = stored * np.float32(scaling.scale) + np.float32(scaling.offset)
        return pixels, all_zero

    def _judge(self, cells: Cells, valid: NDArray[np.bool_], reason: str) -> NDArray[np.bool_]:
        keep: NDArray[np.bool_] = valid.sum(axis=(1, 2)) >= max(self._min_clear * self.grid.size**2, 1)
        self.rejected[reason] += int((~keep).sum())
        if not keep.all():
            self.rejected_examples.append((reason, cells[~keep][:_EXAMPLES_PER_BLOCK]))
        return keep

    def _read(self, layer: Layer, cells: Cells) -> NDArray[np.float32]:
        window = self.grid.window_around(cells)
        return _tiles(layer.read(window), window, cells, self.grid.size)


def _tiles(image: NDArray[np.float32], window: PixelWindow, cells: Cells, size: int) -> NDArray[np.float32]:
    tiles = image.reshape(window.height // size, size, window.width // size, size)
    return tiles[cells[:, 1] - window.row // size, :, cells[:, 0] - window.column // size]


def _one_valid_pixel_each(chips: Chips) -> NDArray[np.float32]:
    count, bands = chips.pixels.shape[:2]
    first_valid = chips.valid.reshape(count, -1).argmax(axis=1)
    return chips.pixels.reshape(count, bands, -1)[np.arange(count), :, first_valid]
