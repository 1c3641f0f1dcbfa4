"""Reading windows of one band onto the chip grid."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.io import DatasetReader
from rasterio.warp import reproject

from stream_cssl_connectors.grid import Cells, Grid, PixelWindow, has_unit_scale, pixel_size
from stream_cssl_connectors.rasters import RasterFiles

# (cells, size, size): stored values, and where there is no data, which is None if that is nowhere.
Tiles = tuple[NDArray[Any], NDArray[np.bool_] | None]

_AVERAGE_FROM_FACTOR = 1.5


class Layer:
    """One band of a file, seen on the grid. Pixels with no data take no part in resampling."""

    def __init__(
        self, files: RasterFiles, href: str, index: int, grid: Grid, nodata: float | None, *, classes: bool = False
    ) -> None:
        file = files.open(href)
        factor = 1.0 if grid.crs is None else grid.resolution / pixel_size(file, grid.crs)
        # The overviews of an untagged file have its nodata value averaged in, and classes must not be averaged.
        if factor >= 2 and not classes and file.nodatavals[index - 1] == nodata:
            levels = [level for level, shrink in enumerate(file.overviews(index)) if shrink <= factor * 1.001]
            file = files.open(href, levels[-1]) if levels else file
        self._file, self._index, self._grid, self._nodata = file, index, grid, nodata
        self._thread = files.thread_for(href)
        flags = file.mask_flag_enums[index - 1]
        self._has_mask_band = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
        self._resampling = (
            Resampling.nearest
            if classes
            else Resampling.average
            if factor >= _AVERAGE_FROM_FACTOR
            else Resampling.bilinear
        )
        # Where no interpolation is needed, indexing is much faster than GDAL's warper.
        step = grid.to_file(file)
        aligned = step and has_unit_scale(step) and not any(round(start, 3) % 1 for start in (step.c, step.f))
        self._picking_step = step if aligned or (classes and factor < _AVERAGE_FROM_FACTOR) else None

    def start(self, cells: Cells, classify: Callable[[NDArray[Any]], NDArray[Any]] = np.asarray) -> Callable[[], Tiles]:
        """Call the result for neighbouring cells' values. A remote file is read meanwhile."""
        read = partial(self._read, cells, classify)
        return self._thread.submit(read).result if self._thread else read

    def _read(self, cells: Cells, classify: Callable[[NDArray[Any]], NDArray[Any]]) -> Tiles:
        window, size = self._grid.window_around(cells), self._grid.size
        if self._picking_step:
            values, absent = self._pick(self._picking_step, window, classify)
        else:
            values = self._warp(window)
            absent = np.isnan(values)
            values[absent] = 0
            values = classify(values)
        at = cells[:, 1] - window.row // size, slice(None), cells[:, 0] - window.column // size
        shape = window.height // size, size, window.width // size, size
        return values.reshape(shape)[at], absent.reshape(shape)[at] if absent is not None and absent.any() else None

    def _warp(self, window: PixelWindow) -> NDArray[np.float32]:
        values = np.full((window.height, window.width), np.nan, np.float32)
        reproject(
            rasterio.band(self._file, self._index),
            values,
            src_nodata=self._nodata,
            dst_nodata=np.nan,
            dst_crs=self._grid.crs,
            dst_transform=self._grid.transform @ Affine.translation(window.column, window.row),
            resampling=self._resampling,
        )
        return values

    def _pick(self, step: Affine, window: PixelWindow, classify: Callable[[NDArray[Any]], NDArray[Any]]) -> Tiles:
        into_rows, rows = _nearest(window.row, window.height, step.e, step.f, self._file.height)
        into_columns, columns = _nearest(window.column, window.width, step.a, step.c, self._file.width)
        if not (len(rows) and len(columns)):
            return classify(np.zeros((window.height, window.width), np.uint8)), np.ones(
                (window.height, window.width), bool
            )
        span = (int(rows.min()), int(rows.max()) + 1), (int(columns.min()), int(columns.max()) + 1)
        stored = self._file.read(self._index, window=span)
        absent = np.isnan(stored) if stored.dtype.kind == "f" else np.zeros(stored.shape, bool)
        if self._nodata is not None:
            absent |= stored == (stored.dtype.type(self._nodata) if float(self._nodata).is_integer() else self._nodata)
        if self._has_mask_band:
            absent |= self._file.read_masks(self._index, window=span) == 0
        margins = (
            (into_rows.start, window.height - into_rows.stop),
            (into_columns.start, window.width - into_columns.stop),
        )

        def placed(image: NDArray[Any], outside: bool) -> NDArray[Any]:
            picked = _along(0, rows, _along(1, columns, image))
            return np.pad(picked, margins, constant_values=outside) if np.any(margins) else picked

        return placed(classify(stored), False), placed(absent, True) if np.any(margins) or absent.any() else None


def _nearest(first: int, count: int, step: float, start: float, length: int) -> tuple[slice, NDArray[np.int64]]:
    """Along one axis: which grid pixels the file covers, and the file pixel under each one's centre."""
    # Rounding first makes a centre that lies exactly between two pixels fall the same way in every window.
    pixels = np.floor(np.round((np.arange(first, first + count) + 0.5) * step + start, 4)).astype(np.int64)
    covered = np.flatnonzero((pixels >= 0) & (pixels < length))
    return (slice(covered[0], covered[-1] + 1) if len(covered) else slice(0)), pixels[covered]


def _along(axis: int, pixels: NDArray[np.int64], image: NDArray[Any]) -> NDArray[Any]:
    return image if (np.diff(pixels) == 1).all() else image.take(pixels - pixels.min(), axis)


def alpha_index(file: DatasetReader) -> int | None:
    return file.count if file.colorinterp[-1] == ColorInterp.alpha else None
