"""From a STAC item to a scene."""

import json
from collections.abc import Sequence
from typing import Any

from stream_cssl_connectors.errors import UnusableSceneError, printable
from stream_cssl_connectors.masks import CLEAR_PIXELS
from stream_cssl_connectors.rasters import RasterFiles
from stream_cssl_connectors.scene import REFLECTANCE, Band, CloudMask, Scene
from stream_cssl_connectors.sensors import REFLECTIVE_BANDS, recognise_platform, sensor_of
from stream_cssl_connectors.source import AssetChoice, SourceSettings
from stream_cssl_connectors.stac.assets import (
    AssetBand,
    declared_bands,
    find_band,
    list_bands,
    own_names,
    raster_assets,
    require_band,
)
from stream_cssl_connectors.stac.listing import MALFORMED, acquisition_time
from stream_cssl_connectors.stac.locations import locate
from stream_cssl_connectors.stac.scaling import choose_scaling
from stream_cssl_connectors.stac.unnamed import undescribed, with_band_names


def describe_announced(payload: bytes, bands: Sequence[str], user: SourceSettings, files: RasterFiles) -> Scene:
    announced = json.loads(payload)
    if "problem" in announced:
        raise UnusableSceneError(announced["problem"])
    return describe_item(announced["item"], announced["base"], bands, user, files)


def describe_item(item: Any, base: str | None, bands: Sequence[str], user: SourceSettings, files: RasterFiles) -> Scene:
    """`base` is where the item came from, or None for an item of our own making, whose hrefs need no check."""
    if not item.get("assets"):
        raise UnusableSceneError("the item has no assets")
    try:
        reader = _ItemReader(item, base, bands, user, files)
        return Scene(reader.platform, acquisition_time(item), tuple(map(reader.band, bands)), reader.mask())
    except UnicodeError:
        raise  # from a file's tags, not from the item
    except MALFORMED as error:
        raise UnusableSceneError(f"the item does not follow the STAC specification: {error}") from None


class _ItemReader:
    def __init__(
        self, item: Any, base: str | None, bands: Sequence[str], user: SourceSettings, files: RasterFiles
    ) -> None:
        self._properties, self._base, self._user = item["properties"], base, user
        assets = raster_assets(item)
        _refuse_ground_range_radar(self._properties, assets)
        unmapped = [name for name in bands if not self._is_mapped(name)]
        for key in undescribed(assets, unmapped, bool(user.file_bands)) if unmapped else ():
            assets[key] = with_band_names(assets[key], files.open(self._locate(key, assets[key])), user.file_bands)
        self.platform = self._recognise(item, assets)
        self._sensor = sensor_of(self.platform)
        self._offered = list_bands(assets, self._sensor)

    def _is_mapped(self, name: str) -> bool:
        choice = self._user.assets.get(name)
        return bool(choice and (choice.asset or choice.band))

    def _recognise(self, item: Any, assets: dict[str, Any]) -> str:
        properties = self._properties
        named = properties.get("platform") or properties.get("eo:platform") or properties.get("constellation")
        clues = [item.get("id"), item.get("collection"), *assets]
        for asset in assets.values():
            clues.append(asset["href"].rpartition("/")[2])
            clues += [name for at, band in enumerate(declared_bands(asset), 1) for name in own_names(band, at)]
        if self._user.platform:
            named, clues = self._user.platform, [self._user.platform]
        platform = recognise_platform(named and str(named), " ".join(map(str, clues)))
        return printable(platform or str(item.get("collection") or "unknown")).lower()

    def band(self, name: str) -> Band:
        user, sensor = self._user, self._sensor
        choice = user.assets.get(name, AssetChoice())
        found = require_band(name, choice, self._offered, sensor)
        common_name = next((known for known in found.names if known in REFLECTIVE_BANDS), sensor.canonical(name))
        override = {field: value for field in ("scale", "offset") if (value := getattr(choice, field)) is not None}
        scaling = choose_scaling(found, common_name, self._properties, sensor, user.model_copy(update=override))
        reflective = common_name in REFLECTIVE_BANDS
        # A sensor's nodata value belongs to its integer encoding, which a scale below 1 gives away.
        sensor_nodata = sensor.nodata if scaling and reflective and scaling.scale < 1 else None
        nodata = next((x for x in (user.nodata, found.fields.get("nodata"), sensor_nodata) if x is not None), None)
        declared_unit = printable(str(found.fields.get("unit") or "")).lower() or None
        return Band(
            name=name,
            href=self._href(found),
            index=found.index,
            scaling=scaling,
            nodata=None if nodata is None else float(nodata),
            unit=user.unit or (REFLECTANCE if reflective else declared_unit),
            asset=printable(found.key),
        )

    def mask(self) -> CloudMask | None:
        if not self._user.use_mask:
            return None
        for kind in sorted(CLEAR_PIXELS, key=lambda kind: not self._is_mapped(kind)):
            if self._is_mapped(kind) or find_band(kind, self._offered, self._sensor):
                found = require_band(kind, self._user.assets.get(kind, AssetChoice()), self._offered, self._sensor)
                return CloudMask(self._href(found), kind, found.index)
        return None

    def _href(self, band: AssetBand) -> str:
        return self._locate(band.key, band.asset)

    def _locate(self, key: str, asset: dict[str, Any]) -> str:
        if self._base is None:
            return str(asset["href"])
        return locate(key, asset, self._properties, self._base, self._user)


def _refuse_ground_range_radar(properties: dict[str, Any], assets: dict[str, Any]) -> None:
    """Items of RTC products say GRD too, but hold floats."""
    types = {band.get("data_type") for asset in assets.values() for band in declared_bands(asset)}
    if properties.get("sar:product_type") == "GRD" and types == {"uint16"}:
        raise UnusableSceneError(
            "Sentinel-1 GRD is neither calibrated nor map-projected; use an RTC product, such as sentinel-1-rtc"
        )
