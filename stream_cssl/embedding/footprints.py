"""Rectangles of a map projection as polygons in degrees."""

from functools import lru_cache
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS
from rasterio.warp import transform

_crs = lru_cache(256)(CRS.from_user_input)
_CORNERS = [[0, 1], [2, 1], [2, 3], [0, 3]]  # anticlockwise


def footprints(crs: str, bounds: NDArray[np.float64]) -> NDArray[Any]:
    """From west, south, east and north. One that crosses the antimeridian is cut in two there."""
    corners = bounds[:, _CORNERS].reshape(-1, 2)
    degrees = np.transpose(transform(_crs(crs), _crs("EPSG:4326"), *corners.T.tolist())).reshape(-1, 4, 2)
    polygons: NDArray[Any] = shapely.polygons(degrees)
    for at in np.flatnonzero(np.ptp(degrees[..., 0], axis=1) > 180):
        eastern = degrees[at].copy()
        eastern[:, 0] %= 360
        sides = shapely.polygons([eastern, eastern - (360, 0)])
        polygons[at] = shapely.union_all(shapely.intersection(sides, shapely.box(-180, -90, 180, 90)))
    return polygons
