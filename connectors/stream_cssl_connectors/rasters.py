"""Opening rasters safely, and reading windows of them onto the chip grid."""

import math
import warnings
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import rasterio
from affine import Affine
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader, MemoryFile
from rasterio.session import DummySession
from rasterio.warp import reproject

from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.grid import Grid, PixelWindow, has_unit_scale, pixel_size
from stream_cssl_connectors.remote.hrefs import is_remote, is_s3

if TYPE_CHECKING:
    from stream_cssl_connectors.remote.access import Access

# Formats that cannot point at other files, as a VRT named .tif can.
_REMOTE_DRIVERS = ["GTiff", "JP2OpenJPEG"]
_LOCAL_DRIVERS = [*_REMOTE_DRIVERS, "PNG", "JPEG"]
_MAX_TILE_BYTES = 2**30
_MAX_PICTURE_PIXELS = 2**28
_AVERAGE_FROM_FACTOR = 1.5

_GDAL_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_CACHEMAX": 80 * 2**20,
    # Without this a failed open is remembered, and a retry sends no request.
    "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/:/vsis3/",
    "GDAL_HTTP_CONNECTTIMEOUT": 15,
    "GDAL_HTTP_LOW_SPEED_TIME": 30,
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1000,
    # A scene takes hundreds of requests, and one hiccup should not cost them all. A 429 is ours to wait out.
    "GDAL_HTTP_MAX_RETRY": 2,
    "GDAL_HTTP_RETRY_DELAY": 0.1,
    "GDAL_HTTP_RETRY_CODES": "500,502,503,504",
    "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": True,
    # The JPEG 2000 driver would otherwise open a connection a core.
    "GDAL_NUM_THREADS": 1,
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,
    # The one-pass PNG decoder returns a truncated image without complaint.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
}
# Local files may have world files and .aux.xml beside them.
_WITH_SIDECARS = {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"}


class RasterFiles(ExitStack):
    """Sets GDAL up, opens each file once, and closes them all. Without `access`, it opens nothing remote."""

    def __init__(self, access: "Access | None" = None) -> None:
        super().__init__()
        self._access = access
        self.held: dict[str, bytes] = {}
        self._files: dict[tuple[str, int | None], DatasetReader] = {}
        self._locations: dict[str, tuple[str, dict[str, str]]] = {}

    def __enter__(self) -> Self:
        self.enter_context(rasterio.Env(session=DummySession(), **_GDAL_OPTIONS))
        return self

    @property
    def access(self) -> "Access":
        assert self._access is not None
        return self._access

    @property
    def remote_hrefs(self) -> list[str]:
        return list(filter(is_remote, self._locations))

    def hold(self, content: bytes, name: str) -> str:
        """An href for a raster that is in memory."""
        href = str(self.enter_context(MemoryFile(content, filename=name)).name)
        self.held[href] = content
        return href

    def open(self, href: str, overview: int | None = None) -> DatasetReader:
        if (href, overview) not in self._files:
            path, options = self._locate(href)
            level = {} if overview is None else {"overview_level": overview}
            drivers = _REMOTE_DRIVERS if is_remote(href) else _LOCAL_DRIVERS
            # GDAL ties a token to the file that it opens, so no other file's host sees it.
            with (
                rasterio.Env(session=DummySession(), **options) if options else nullcontext(),
                warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            ):
                file = self.enter_context(DatasetReader(path, driver=drivers, **level))
            _check_limits(file, href)
            self._files[href, overview] = file
        return self._files[href, overview]

    def _locate(self, href: str) -> tuple[str, dict[str, str]]:
        if href not in self._locations:
            if is_remote(href):
                self._locations[href] = self.access.locate(href)
            else:
                self._locations[href] = href, {} if href.startswith("/vsimem/") else _WITH_SIDECARS
            if is_s3(href):
                rasterio.env.setenv(**self.access.s3.gdal_options())
        return self._locations[href]


def _check_limits(file: DatasetReader, href: str) -> None:
    if file.tags(ns="OVERVIEWS"):
        raise UnusableSceneError(f"{href} points to another file for its overviews; rewrite it as a COG")
    if math.prod(file.block_shapes[0]) * file.count > _MAX_TILE_BYTES // 4:
        raise UnusableSceneError(f"{href} is stored in pieces too large to decode; rewrite it as a COG")
    if file.driver not in _REMOTE_DRIVERS and file.width * file.height > _MAX_PICTURE_PIXELS:
        raise UnusableSceneError(f"{href} has more than {_MAX_PICTURE_PIXELS:,} pixels; rewrite it as a COG")


class Layer:
    """One band of a file, seen on the grid. Pixels with no data are NaN before any resampling."""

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

    def read(self, window: PixelWindow) -> NDArray[np.float32]:
        values = np.full((window.height, window.width), np.nan, np.float32)
        if self._picking_step:
            self._pick(self._picking_step, window, values)
        else:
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

    def _pick(self, step: Affine, window: PixelWindow, values: NDArray[np.float32]) -> None:
        into_rows, rows = _nearest(window.row, window.height, step.e, step.f, self._file.height)
        into_columns, columns = _nearest(window.column, window.width, step.a, step.c, self._file.width)
        if not (len(rows) and len(columns)):
            return
        span = (int(rows.min()), int(rows.max()) + 1), (int(columns.min()), int(columns.max()) + 1)
        stored = self._file.read(self._index, window=span)
        picked = stored.astype(np.float32)
        if self._nodata is not None:
            picked[stored == self._nodata] = np.nan
        if self._has_mask_band:
            picked[self._file.read_masks(self._index, window=span) == 0] = np.nan
        values[into_rows, into_columns] = picked[_relative(rows)][:, _relative(columns)]


def _nearest(first: int, count: int, step: float, start: float, length: int) -> tuple[slice, NDArray[np.int64]]:
    """Along one axis: which grid pixels the file covers, and the file pixel under each one's centre."""
    # Rounding first makes a centre that lies exactly between two pixels fall the same way in every window.
    pixels = np.floor(np.round((np.arange(first, first + count) + 0.5) * step + start, 4)).astype(np.int64)
    covered = np.flatnonzero((pixels >= 0) & (pixels < length))
    return (slice(covered[0], covered[-1] + 1) if len(covered) else slice(0)), pixels[covered]


def _relative(pixels: NDArray[np.int64]) -> Any:
    return slice(None) if (np.diff(pixels) == 1).all() else pixels - pixels.min()


def alpha_index(file: DatasetReader) -> int | None:
    return file.count if file.colorinterp[-1] == ColorInterp.alpha else None
