"""A full-size Sentinel-2 scene made by tiling a small real one, with its item.

python benchmarks/full_scene.py SMALL_ITEM.json OUT_FOLDER
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import from_origin


def write_full_scene(
    small_item: Path, folder: Path, side: int = 10_980, keys: Sequence[str] = (), corner: tuple[int, int] | None = None
) -> Path:
    item = json.loads(small_item.read_text()) | {"links": []}
    item["assets"] = {key: item["assets"][key] for key in keys or item["assets"]}
    folder.mkdir(parents=True)
    for key, asset in item["assets"].items():
        resolution, tile = (20, 512) if key == "scl" else (10, 1024)
        size = 10 * side // resolution
        with rasterio.open(small_item.parent / asset["href"]) as small:
            values, crs, bounds = small.read(1), small.crs, small.bounds
        repeated = np.arange(size) * (resolution // 10) % len(values)
        transform = from_origin(*(corner or (bounds.left, bounds.top)), resolution, resolution)
        options = {"tiled": True, "blockxsize": tile, "blockysize": tile, "compress": "deflate", "predictor": 2}
        with rasterio.open(
            folder / asset["href"], "w", "GTiff", size, size, 1, crs, transform, values.dtype, 0, zlevel=1, **options
        ) as full:
            full.write(values[repeated][:, repeated], 1)
    (folder / "item.json").write_text(json.dumps(item))
    return folder / "item.json"


if __name__ == "__main__":
    print(write_full_scene(Path(sys.argv[1]), Path(sys.argv[2])))
