"""The chip grid. It is anchored at the origin of the CRS, so one place is one cell on every date."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from rasterio.crs import CRS
from rasterio.io import DatasetReader
from rasterio.warp import transform, transform_bounds

from stream_cssl_connectors.area import Area, Bbox
from stream_cssl_connectors.errors import UnusableSceneError

Cells = NDArray[np.int64]  # (n, 2): column eastwards, row southwards

_WGS84 = "EPSG:4326"
_WEB_MERCATOR = 3857
MAX_CELLS = 20_000_000


@dataclass(frozen=True)
class PixelWindow:
    """A rectangle of grid pixels."""

    column: int
    row: int
    width: int
    height: int


@dataclass(frozen=True)
class Grid:
    crs: CRS | None
    resolution: float
    size: int
    origin: tuple[float, float] = (0.0, 0.0)

    @property
    def transform(self) -> Affine:
        return Affine(self.resolution, 0, self.origin[0], 0, -self.resolution, self.origin[1])

    def to_file(self, file: DatasetReader) -> Affine | None:
        """From grid pixels to a file's, if their axes are parallel."""
        if self.crs is None:
            return Affine.identity()
        step = ~file.transform @ self.transform
        return step if file.crs == self.crs and step.b == step.d == 0 else None

    def snapped_to(self, files: Iterable[DatasetReader]) -> "Grid":
        """The grid moved by at most half a pixel, onto the pixels of the first file that has its resolution.

        That file's values then need no interpolating, and the other bands move with it and stay lined up.
        """
        for step in map(self.to_file, files):
            if step and has_unit_scale(step):
                # Rounding first makes an offset of exactly half a pixel fall the same way for every file.
                east, south = (math.floor(round(start, 4) + 0.5) - start for start in (step.c, step.f))
                return replace(self, origin=self.transform @ (east * step.a, south * step.e))
        return self

    def around_cut_out(self, file: DatasetReader) -> "Grid":
        """A raster under two chips wide may hold no whole cell of the anchored grid, so it is cut from its corner."""
        left, top, right, bottom = self.extent(file)
        if self.crs is None or round(min(right - left, bottom - top)) >= 2 * self.size:
            return self
        west, _, _, north = bounds_in(self.crs, file)
        return replace(self, origin=(west, north))

    def extent(self, file: DatasetReader) -> tuple[float, float, float, float]:
        """A file's left, top, right and bottom in grid pixels."""
        if self.crs is None:
            return 0, 0, file.width, file.height
        west, south, east, north = bounds_in(self.crs, file)
        return (*(~self.transform @ (west, north)), *(~self.transform @ (east, south)))

    def cells_over(self, file: DatasetReader, min_cover: float) -> Cells:
        """The cells of which the file's bounding box covers at least this share, row by row."""
        left, top, right, bottom = (math.ceil(round(edge, 4) - 0.5) for edge in self.extent(file))
        if (right - left) * (bottom - top) > MAX_CELLS * self.size**2:
            raise UnusableSceneError(
                f"the scene spans more than {MAX_CELLS:,} chips at {self.resolution:g} m; "
                "check its georeferencing, or split it"
            )
        columns, column_cover = self._cover(left, right)
        rows, row_cover = self._cover(top, bottom)
        at_row, at_column = np.nonzero(np.outer(row_cover, column_cover) >= max(min_cover * self.size**2, 1))
        return np.stack([columns[at_column], rows[at_row]], axis=1)

    def _cover(self, start: int, stop: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        indices = np.arange(start // self.size, -(-stop // self.size))
        return indices, np.minimum((indices + 1) * self.size, stop) - np.maximum(indices * self.size, start)

    def window_around(self, cells: Cells) -> PixelWindow:
        first, last = cells.min(axis=0), cells.max(axis=0)
        return PixelWindow(*(first * self.size).tolist(), *((last - first + 1) * self.size).tolist())

    def bounds(self, cells: Cells) -> NDArray[np.float64]:
        """West, south, east and north of each cell, in the CRS."""
        step = self.size * self.resolution
        west, north = self.origin[0] + cells[:, 0] * step, self.origin[1] - cells[:, 1] * step
        return np.stack([west, north - step, west + step, north], axis=1)

    def bounds_or_pixels(self, cells: Cells) -> NDArray[np.float64]:
        """For a plain picture: left, top, right and bottom."""
        return self.bounds(cells) if self.crs else np.hstack([cells, cells + 1]) * float(self.size)

    def centres_in(self, crs: CRS | str, cells: Cells) -> NDArray[np.float64]:
        """(2, n): the cells' centres in another CRS."""
        bounds = self.bounds(cells)
        centres = (bounds[:, :2] + bounds[:, 2:]) / 2
        return np.array(transform(self.crs, crs, centres[:, 0], centres[:, 1]))

    def cells_at(self, points: NDArray[np.float64]) -> Cells:
        columns, rows = ~self.transform @ tuple(points)
        return np.asarray(np.stack([columns, rows], axis=1) // self.size, np.int64)

    def centred_in(self, area: Area, cells: Cells) -> Cells:
        if self.crs is None:
            raise UnusableSceneError("it has no coordinate system, so it cannot be tested against `bbox` or `area`")
        return cells[area.contains(*self.centres_in(_WGS84, cells))] if len(cells) else cells


def has_unit_scale(step: Affine) -> bool:
    return math.isclose(abs(step.a), 1, rel_tol=1e-6) and math.isclose(abs(step.e), 1, rel_tol=1e-6)


def held_out(cells: Cells) -> NDArray[np.bool_]:
    """A tenth of all places, in squares of four cells, never trains. A lattice, so that small areas get their share."""
    return np.asarray((cells[:, 0] // 2 + 3 * (cells[:, 1] // 2)) % 10 == 7)


def bounds_in(crs: CRS, file: DatasetReader) -> Bbox:
    xs, ys = zip(*(file.transform @ (x, y) for x in (0, file.width) for y in (0, file.height)), strict=True)
    bounds = min(xs), min(ys), max(xs), max(ys)
    if file.crs != crs:
        bounds = transform_bounds(file.crs, crs, *bounds)
    return bounds


def metric_crs(file: DatasetReader) -> CRS:
    """The file's CRS if it measures the ground in metres, else the UTM zone of the file's centre."""
    if file.crs is None:
        raise UnusableSceneError(
            f"{file.name} has no coordinate system; use a map-projected product (for Sentinel-1, RTC instead of GRD)"
        )
    if file.transform.is_degenerate or not np.isfinite(file.transform[:6]).all():
        raise UnusableSceneError(f"{file.name} has an impossible pixel size; mend its georeferencing")
    if file.crs.is_projected and file.crs.linear_units_factor[1] == 1 and file.crs.to_epsg() != _WEB_MERCATOR:
        return file.crs
    (longitude,), (latitude,) = _centre_pixel(file, CRS.from_user_input(_WGS84), [(0, 0)])
    return CRS.from_epsg((32601 if latitude >= 0 else 32701) + int((longitude + 180) % 360 // 6))


def pixel_size(file: DatasetReader, crs: CRS) -> float:
    """The shorter side of the file's central pixel, in metres."""
    xs, ys = _centre_pixel(file, crs, [(0, 0), (1, 0), (0, 1)])
    size = min(math.hypot(xs[corner] - xs[0], ys[corner] - ys[0]) for corner in (1, 2))
    if not 1e-4 < size < 1e6:
        raise UnusableSceneError(f"{file.name} has pixels of {size:.3g} m; mend its georeferencing")
    return size


def _centre_pixel(file: DatasetReader, crs: CRS, corners: list[tuple[int, int]]) -> tuple[list[float], list[float]]:
    xs, ys = zip(*(file.transform @ (file.width / 2 + x, file.height / 2 + y) for x, y in corners), strict=True)
    return (list(xs), list(ys)) if file.crs == crs else transform(file.crs, crs, xs, ys)
