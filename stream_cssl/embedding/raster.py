"""A scene's embeddings as a GeoTIFF, with a pixel a chip and a band a dimension."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import rasterio
from rasterio.transform import from_bounds
from rasterio.windows import Window

from stream_cssl.embedding.rows import MARK, matrix_of
from stream_cssl.errors import UserError
from stream_cssl.registry.card import Card

_TILE = 32


def write_raster(path: Path, card: Card, tables: Callable[[], Iterable[pa.Table]]) -> None:
    """Goes over the tables twice, and holds one at a time."""
    extents = []
    for table in tables():
        bounds = matrix_of(table["bounds"])
        extents.append([*bounds[:, :2].min(0), *bounds[:, 2:].max(0)])
    scene = table.select(["source", "datetime", "crs"]).slice(0, 1).to_pylist()[0]
    if scene["crs"] is None:
        raise UserError(f"{scene['source']} has no coordinate system, so it makes no map; write a .parquet file")
    (west, south, _, _), (_, _, east, north) = np.min(extents, 0), np.max(extents, 0)
    step = bounds[0, 2] - bounds[0, 0]
    width, height = round((east - west) / step), round((north - south) / step)
    grid = scene["crs"], from_bounds(west, south, east, north, width, height)
    layout = {"tiled": True, "blockxsize": _TILE, "blockysize": _TILE, "sparse_ok": True, "bigtiff": "if_safer"}
    with rasterio.open(
        path, "w+", "GTiff", width, height, card.embedding_size, *grid, "float32", np.nan, **layout
    ) as out:
        when = {"datetime": scene["datetime"].isoformat()} if scene["datetime"] else {}
        out.update_tags(version=card.version, space=card.space, source=scene["source"], **when, **{MARK.decode(): 1})
        for table in tables():
            bounds = matrix_of(table["bounds"])
            columns, rows = np.rint([(bounds[:, 0] - west) / step, (north - bounds[:, 3]) / step]).astype(int)
            # Small pieces share a table, so one that lies between them must not be painted over.
            window = Window(columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1)
            values = out.read(window=window)
            values[:, rows - rows.min(), columns - columns.min()] = matrix_of(table["embedding"]).T
            out.write(values, window=window)
