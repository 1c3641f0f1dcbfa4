"""Large scenes for the cases that read files."""

import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import rasterio
import rasterio.warp
from scipy.ndimage import zoom

from benchmarks.cases.case import Setup
from benchmarks.full_scene import write_full_scene
from stream_cssl.demo.feed import GeneratedFeed

BANDS, CHIP = ("red", "green", "blue"), 64
_WEST, _NORTH = 499_200, 5_120_000  # on the chip grid, so that a peer's plain tiling gives the same chips
_CLOUD_PIXELS, _VEGETATION, _CLOUD = 1500, 4, 9


def large_scene(setup: Setup, side: int) -> Path:
    """A folder with the bands, clear.tif, cloudy.tif and item.json."""
    folder = setup.folder / f"scene-{side}"
    if folder.exists():
        return folder
    if not (setup.item or (setup.folder / "small").exists()):
        GeneratedFeed(setup.folder / "small").add_scene("forest", datetime(2026, 1, 1, tzinfo=UTC), 640)
    small = setup.item or next(setup.folder.glob("small/*/item.json"))
    item = json.loads(write_full_scene(small, folder, side, (*BANDS, "scl"), (_WEST, _NORTH)).read_text())
    with rasterio.open(folder / item["assets"]["scl"]["href"]) as mask:
        profile = mask.profile
    coarse = np.random.default_rng(0).normal(size=(side // _CLOUD_PIXELS + 2,) * 2)
    field = zoom(coarse, 512 / len(coarse))
    nearest = np.arange(side // 2) * 512 // (side // 2)
    for name, is_cloud in (("clear", field > np.inf), ("cloudy", field > np.median(field))):
        with rasterio.open(folder / f"{name}.tif", "w", **profile) as file:
            file.write(np.where(is_cloud, _CLOUD, _VEGETATION).astype(np.uint8)[nearest][:, nearest], 1)
    for key, asset in item["assets"].items():
        asset["href"] = "clear.tif" if key == "scl" else Path(asset["href"]).name
        with rasterio.open(folder / asset["href"]) as file:
            asset |= {"proj:shape": file.shape, "proj:transform": file.transform[:6]}
            bounds = rasterio.warp.transform_bounds(file.crs, "EPSG:4326", *file.bounds)
    ring = [[bounds[x], bounds[y]] for x, y in ((0, 1), (2, 1), (2, 3), (0, 3), (0, 1))]
    item |= {"bbox": bounds, "geometry": {"type": "Polygon", "coordinates": [ring]}}
    item["properties"]["proj:epsg"] = profile["crs"].to_epsg()
    item["stac_extensions"] = [
        f"https://stac-extensions.github.io/{e}/v1.1.0/schema.json" for e in ("projection", "raster")
    ]
    (folder / "item.json").write_text(json.dumps(item))
    return folder


def write_config(folder: Path, url: str, **settings: object) -> Path:
    """Both sides take stored value * 1e-4."""
    source = {"type": "stac", "url": url, "scale": 1e-4, "offset": 0}
    (folder / "config.yaml").write_text(json.dumps({"state_dir": "state", "sources": [source], **settings}))
    return folder / "config.yaml"
