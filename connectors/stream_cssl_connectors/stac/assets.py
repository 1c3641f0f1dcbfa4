"""Finding a band among an item's assets, in STAC 1.0 and 1.1."""

import re
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.sensors import Sensor
from stream_cssl_connectors.source import AssetChoice

_NOT_A_RASTER = re.compile(r"json|xml|text/|html|zip|image/(png|jpeg$)")
_RESOLUTION_SUFFIX = re.compile(r"_(\d+)m$")


@dataclass(frozen=True)
class AssetBand:
    key: str
    href: str
    index: int
    names: tuple[str, ...]  # the most specific first
    fields: dict[str, Any]  # scale, offset, nodata and unit, wherever the item put them
    rendered: bool  # a true-colour picture, not a measurement
    drawbacks: tuple[float, ...]


def list_bands(assets: dict[str, Any], sensor: Sensor) -> list[AssetBand]:
    found = []
    for key, asset in assets.items():
        media_type = str(asset.get("type") or "").lower()
        roles = set(asset.get("roles") or ())
        if "href" not in asset or _NOT_A_RASTER.search(media_type) or "thumbnail" in roles:
            continue
        listed = [asset.get(field) or [] for field in ("eo:bands", "raster:bands", "bands")]
        bands = [
            {field.rpartition(":")[2]: value for part in (asset, *parts) for field, value in part.items()}
            for parts in list(zip_longest(*(_objects(entries) for entries in listed), fillvalue={})) or [()]
        ]
        suffix = _RESOLUTION_SUFFIX.search(key)
        rendered = "visual" in roles or sensor.canonical(key) in ("visual", "tci")
        drawbacks = (
            rendered,
            len(bands) > 1,
            "jp2" in media_type or key.endswith("jp2"),
            float(asset.get("gsd") or (suffix[1] if suffix else 0)),
        )
        for index, fields in enumerate(bands, start=1):
            names = [key if len(bands) == 1 else None, fields.get("name"), fields.get("common_name")]
            canonical = tuple(sensor.canonical(str(name)) for name in names if name)
            found.append(AssetBand(key, asset["href"], index, canonical, fields, rendered, drawbacks))
    return found


def _objects(entries: list[Any]) -> list[dict[str, Any]]:
    """Before STAC 1.0, `eo:bands` held indices."""
    return [entry if isinstance(entry, dict) else {} for entry in entries]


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


def require_band(name: str, choice: str | AssetChoice | None, offered: list[AssetBand], sensor: Sensor) -> AssetBand:
    if choice is not None:
        key, index = (choice, 1) if isinstance(choice, str) else (choice.asset, choice.band)
        in_asset = [band for band in offered if band.key.lower() == key.lower()]
        if not in_asset:
            keys = ", ".join(dict.fromkeys(band.key for band in offered))
            raise UnusableSceneError(f"`assets` maps {name} to {key}, but the item's rasters are: {keys}")
        described = in_asset[min(index, len(in_asset)) - 1]
        return replace(described, index=index)
    if found := find_band(name, offered, sensor):
        return found
    present = ", ".join(dict.fromkeys(band.names[0] if band.names else band.key for band in offered))
    raise UnusableSceneError(
        f"the item has no band {name}; it has: {present or 'no rasters'}. "
        "Change `chips.bands`, or map the band under the source's `assets`"
    )
