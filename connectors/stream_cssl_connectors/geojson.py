"""Reading a user's GeoJSON as an area."""

import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.affinity import translate

from stream_cssl_connectors.area import Area, Bbox

_MAX_BYTES = 64 * 2**20
# An edge that spans more degrees than this is taken to cross the antimeridian.
_CROSSING_SPAN = 270


def read_area(given: Path | dict[str, Any]) -> Area:
    """Raises ValueError."""
    try:
        polygons = [_polygon(rings) for rings in _rings(_load(given) if isinstance(given, Path) else given)]
    except (AttributeError, IndexError, KeyError, TypeError, RecursionError):
        raise ValueError("is not a GeoJSON polygon, feature or feature collection") from None
    whole = shapely.union_all(polygons)
    world = shapely.box(-180, -90, 180, 90)
    outline = shapely.union_all([translate(whole, turn) & world for turn in (-360, 0, 360)])
    if not outline.area:
        raise ValueError("holds no polygon; draw one, or buffer your points")
    return Area(_narrowest_box(outline), outline.wkb_hex)


def _load(path: Path) -> Any:
    if not path.is_file():
        raise ValueError(f"there is no file at {path}; give a GeoJSON file or a geometry")
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"{path} is larger than {_MAX_BYTES // 2**20} MiB; simplify its outline")
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as GeoJSON ({error})") from None


def _rings(node: Any) -> Iterator[Any]:
    for child in (*node.get("features", ()), *node.get("geometries", ()), node.get("geometry")):
        if child:
            yield from _rings(child)
    kind = str(node.get("type")).strip().lower()
    if kind in ("polygon", "multipolygon"):
        yield from [node["coordinates"]] if kind == "polygon" else node["coordinates"]
    elif "coordinates" in node:
        raise ValueError(f"holds a {node.get('type')}, which has no inside; give polygons only")


def _polygon(rings: Any) -> shapely.Geometry:
    shell, *holes = map(_filled, rings)
    return shell - shapely.union_all([translate(hole, turn) for hole in holes for turn in (-360, 0, 360)])


def _filled(ring: Any) -> shapely.Geometry:
    try:
        points = np.array([point[:2] for point in (*ring, ring[0])], float)
    except ValueError:
        raise ValueError("a polygon's points must be pairs of numbers") from None
    if not (np.abs(points) <= (360, 90)).all():
        raise ValueError("its coordinates are not longitude and latitude; save it in EPSG:4326")
    longitudes = points[:, 0]
    steps = np.diff(longitudes)
    at_the_edge = np.abs(longitudes) == 180
    long_way = (np.abs(steps) > 180) & ~(at_the_edge[1:] | at_the_edge[:-1])
    if (np.abs(steps[long_way]) < _CROSSING_SPAN).any():
        raise ValueError("one edge spans more than 180°, and could run either way round; add a point in its middle")
    longitudes[1:] -= 360 * np.cumsum(np.sign(steps) * long_way)
    if abs(longitudes[-1] - longitudes[0]) > 180:
        raise ValueError("a ring goes all the way round the globe; cut it at the antimeridian")
    return shapely.make_valid(shapely.Polygon(points), method="structure", keep_collapsed=False)


def _narrowest_box(outline: shapely.Geometry) -> Bbox:
    """Leaves out the widest gap in longitude, wherever it lies."""
    west, south, east, north = map(float, outline.bounds)
    spans = shapely.bounds(shapely.get_parts(outline))[:, ::2]
    spans = spans[spans[:, 0].argsort()]
    spans[:, 1] = np.maximum.accumulate(spans[:, 1])
    gaps = [(after[0] - before[1], after[0], before[1]) for before, after in pairwise(spans.tolist())]
    _, west, east = max([(360 - (east - west), west, east), *gaps])
    return west, south, east, north
