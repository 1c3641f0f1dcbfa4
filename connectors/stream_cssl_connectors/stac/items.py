"""From a STAC item to a scene."""

import json
from collections.abc import Sequence
from typing import Any

from stream_cssl_connectors.errors import UnusableSceneError, printable
from stream_cssl_connectors.masks import CLEAR_PIXELS
from stream_cssl_connectors.scene import REFLECTANCE, Band, Bbox, CloudMask, Scene
from stream_cssl_connectors.sensors import REFLECTIVE_BANDS, Sensor, canonical_platform, sensor_of
from stream_cssl_connectors.source import SourceSettings
from stream_cssl_connectors.stac.assets import AssetBand, find_band, list_bands, require_band
from stream_cssl_connectors.stac.client import absolute_href
from stream_cssl_connectors.stac.listing import MALFORMED, acquisition_time
from stream_cssl_connectors.stac.scaling import choose_scaling


def describe_item(payload: bytes, bands: Sequence[str], user: SourceSettings, area: Bbox | None) -> Scene:
    announced = json.loads(payload)
    if "problem" in announced:
        raise UnusableSceneError(announced["problem"])
    item, base = announced["item"], announced["base"]
    if not item["assets"]:
        raise UnusableSceneError("the item has no assets")
    try:
        properties = item["properties"]
        named = properties.get("platform") or properties.get("eo:platform") or properties.get("constellation")
        platform = canonical_platform(printable(str(named or item["collection"] or "unknown")))
        sensor = sensor_of(platform)
        offered = list_bands(item["assets"], sensor)
        return Scene(
            platform=platform,
            acquired=acquisition_time(item),
            bands=tuple(_describe_band(name, offered, properties, sensor, user, base) for name in bands),
            mask=_find_mask(offered, sensor, base),
            area=area,
        )
    except MALFORMED as error:
        raise UnusableSceneError(f"the item does not follow the STAC specification: {error}") from None


def _describe_band(
    name: str, offered: list[AssetBand], properties: dict[str, Any], sensor: Sensor, user: SourceSettings, base: str
) -> Band:
    found = require_band(name, user.assets.get(name), offered, sensor)
    common_name = next((known for known in found.names if known in REFLECTIVE_BANDS), sensor.canonical(name))
    scaling = choose_scaling(found, common_name, properties, sensor, user)
    reflective = common_name in REFLECTIVE_BANDS
    # A sensor's nodata value belongs to its integer encoding, which a scale below 1 gives away.
    sensor_nodata = sensor.nodata if scaling and reflective and scaling.scale < 1 else None
    nodata = next((x for x in (user.nodata, found.fields.get("nodata"), sensor_nodata) if x is not None), None)
    declared_unit = printable(str(found.fields.get("unit") or "")).lower() or None
    return Band(
        name=name,
        href=_locate(found, base),
        index=found.index,
        scaling=scaling,
        nodata=None if nodata is None else float(nodata),
        unit=user.unit or (REFLECTANCE if reflective else declared_unit),
    )


def _find_mask(offered: list[AssetBand], sensor: Sensor, base: str) -> CloudMask | None:
    for kind in CLEAR_PIXELS:
        if found := find_band(kind, offered, sensor):
            return CloudMask(_locate(found, base), kind, found.index)
    return None


def _locate(band: AssetBand, base: str) -> str:
    try:
        return absolute_href(band.href, base)
    except ValueError as error:
        raise UnusableSceneError(f"asset {band.key}: {error}") from None
