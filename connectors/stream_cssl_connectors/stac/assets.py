"""Finding a band among an item's assets, in STAC 1.0 and 1.1."""

import re
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.masks import CLEAR_PIXELS
from stream_cssl_connectors.scene import WHOLE_IMAGE
from stream_cssl_connectors.sensors import OTHER_SENSOR, Sensor
from stream_cssl_connectors.source import AssetChoice

_NOT_A_RASTER = re.compile(r"json|xml|text/|html|zip")
_PICTURE = re.compile(r"image/(png|jpeg$)")
_MOST_BANDS_LISTED = 30
_RESOLUTION_SUFFIX = re.compile(r"_(\d+)m$")


@dataclass(frozen=True)
class AssetBand:
    key: str
    asset: dict[str, Any]
    index: int
    names: tuple[str, ...]  # the most specific first
    fields: dict[str, Any]  # scale, offset, nodata and unit, wherever the item put them
    rendered: bool  # a true-colour picture, not a measurement
    drawbacks: tuple[float, ...]

    @property
    def href(self) -> str:
        return str(self.asset["href"])


def raster_assets(item: dict[str, Any]) -> dict[str, Any]:
    """The assets that may hold pixels, each with the bands that the item lists on its behalf."""
    rasters = {key: dict(asset) for key, asset in item["assets"].items() if _is_raster(key, asset)}
    for field in ("eo:bands", "bands"):
        shared = item["properties"].get(field) or []
        for asset in rasters.values():
            if own := asset.get(field):
                # Before STAC 1.0, an asset held indices into the item's list.
                asset[field] = [shared[e] if isinstance(e, int) and e < len(shared) else e for e in own]
            elif len(rasters) == 1:
                asset[field] = shared
    return rasters


def _is_raster(key: str, asset: dict[str, Any]) -> bool:
    media_type, roles = str(asset.get("type") or "").lower(), set(asset.get("roles") or ())
    is_illustration = "data" not in roles and (_PICTURE.search(media_type) or key.lower() in ("thumbnail", "browse"))
    return "href" in asset and not (
        is_illustration or "thumbnail" in roles or _NOT_A_RASTER.search(media_type) or key.lower() == "metadata"
    )


def declared_bands(asset: dict[str, Any]) -> list[dict[str, Any]]:
    """One entry a band, merged from wherever the item describes it, with the extensions' prefixes removed."""
    listed = [
        [entry if isinstance(entry, dict) else {} for entry in asset.get(field) or []]
        for field in ("eo:bands", "raster:bands", "bands")
    ]
    return [_merged(*parts) for parts in zip_longest(*listed, fillvalue={})]


def _merged(*parts: dict[str, Any]) -> dict[str, Any]:
    return {field.rpartition(":")[2]: value for part in parts for field, value in part.items() if value is not None}


def list_bands(assets: dict[str, Any], sensor: Sensor) -> list[AssetBand]:
    found = []
    for key, asset in assets.items():
        bands = declared_bands(asset) or [{}]
        suffix = _RESOLUTION_SUFFIX.search(key)
        rendered = "visual" in (asset.get("roles") or ()) or sensor.canonical(key) in ("visual", "tci")
        drawbacks = (
            rendered,
            len(bands) > 1,
            "jp2" in str(asset.get("type")).lower() or key.endswith("jp2"),
            float(asset.get("gsd") or (suffix[1] if suffix else 0)),
        )
        for index, band in enumerate(bands, start=1):
            names = [key if len(bands) == 1 else None, *own_names(band, index)]
            canonical = tuple(sensor.canonical(name) for name in names if name)
            found.append(AssetBand(key, asset, index, canonical, _merged(asset, band), rendered, drawbacks))
    return found


def own_names(band: dict[str, Any], index: int) -> list[str]:
    # GDAL and rio-stac call the bands b1, b2 and so on whatever they hold, and put the real name in the description.
    numbered = band.get("name") == f"b{index}"
    described = numbered and str(band.get("description")).lower() not in ("undefined", "gray", "alpha")
    names = [band.get("description") if described else None if numbered else band.get("name"), band.get("common_name")]
    return [str(name) for name in names if name]


def find_band(name: str, offered: list[AssetBand], sensor: Sensor) -> AssetBand | None:
    wanted = sensor.canonical(name)

    def rank(band: AssetBand) -> tuple[float, ...]:
        # A key with a resolution, such as B04_20m, means exactly that asset.
        spelt_out = band.key.lower() == name and bool(_RESOLUTION_SUFFIX.search(name))
        return not spelt_out, *band.drawbacks, band.names.index(wanted), band.key.lower() != name

    matches = sorted((band for band in offered if wanted in band.names), key=rank)
    if len(matches) > 1 and rank(matches[0]) == rank(matches[1]):
        raise UnusableSceneError(
            f"{name} could be the asset {matches[0].key} or {matches[1].key}; choose under the source's `assets`"
        )
    return matches[0] if matches else None


def require_band(name: str, choice: AssetChoice, offered: list[AssetBand], sensor: Sensor) -> AssetBand:
    if choice.asset or choice.band:
        return _chosen_band(name, choice, offered, sensor)
    if found := find_band(name, offered, sensor):
        return found
    labels = (
        next((known for known in band.names if known != WHOLE_IMAGE), f"unnamed band {band.index} of {band.key}")
        for band in offered
    )
    present = list(dict.fromkeys(labels))
    if any(label.startswith(("unnamed band", "gray")) for label in present):
        remedy = "Name the file's bands in order under the source's `file_bands`"
    elif sensor is OTHER_SENSOR and any(re.fullmatch(r"b\d+", label) for label in present):
        remedy = "Say whose band numbers these are with the source's `platform`, such as sentinel-2 or landsat-8"
    else:
        remedy = "Change `chips.bands`, or map the band under the source's `assets`"
    listing = ", ".join(present[:_MOST_BANDS_LISTED]) or "no rasters"
    raise UnusableSceneError(f"the scene has no band {name}; it has: {listing}. {remedy}")


def _chosen_band(name: str, choice: AssetChoice, offered: list[AssetBand], sensor: Sensor) -> AssetBand:
    keys = list(dict.fromkeys(band.key for band in offered))
    if choice.asset:
        exact = [key for key in keys if key.lower() == choice.asset.lower()]
        matches = exact or [key for key in keys if sensor.canonical(key) == sensor.canonical(choice.asset)]
    else:
        matches = [key for key in keys if sensor.canonical(key) not in CLEAR_PIXELS]
    if len(matches) != 1:
        wanted = choice.asset or f"band {choice.band} without naming the asset"
        raise UnusableSceneError(f"`assets` maps {name} to {wanted}, but the scene's rasters are: {', '.join(keys)}")
    in_asset, index = [band for band in offered if band.key == matches[0]], choice.band or 1
    return replace(in_asset[min(index, len(in_asset)) - 1], index=index)
