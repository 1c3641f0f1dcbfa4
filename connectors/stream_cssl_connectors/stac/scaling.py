"""Which scaling applies to an item's band. Providers are recognised by the item, never by the endpoint."""

import math
import re
from dataclasses import replace
from typing import Any

from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.scene import Scaling
from stream_cssl_connectors.sensors import (
    HLS_L30,
    HLS_S30,
    LANDSAT_OLI,
    LANDSAT_TM,
    REFLECTIVE_BANDS,
    SENTINEL_2,
    Sensor,
)
from stream_cssl_connectors.source import SourceSettings
from stream_cssl_connectors.stac.assets import AssetBand

_BASELINE_FIELDS = ("s2:processing_baseline", "sentinel2:processing_baseline", "processing:version")
_BASELINE = re.compile(r"N?(\d\d?)\.?(\d\d|(?<=\.)\d|$)", re.IGNORECASE)
# Only ESA's own JPEG 2000 files are sure to be as the product's name says.
_BASELINE_OF_A_SAFE = re.compile(r"_N(\d\d)(\d\d)_R\d{3}_.*\.jp2$", re.IGNORECASE)
_FIRST_BASELINE_WITH_OFFSET = 4.0


def choose_scaling(
    band: AssetBand, common_name: str, properties: dict[str, Any], sensor: Sensor, user: SourceSettings
) -> Scaling | None:
    """The first of: the user's override, a provider's exception, the item, the sensor's rule. None asks the file."""
    if user.scale is not None:
        return Scaling(user.scale, user.offset or 0, "config")
    reflective = common_name in REFLECTIVE_BANDS and not band.rendered
    declared = _declared(band)
    scaling = declared or (_sensor_rule(band, properties, sensor) if reflective else None)
    if user.offset is not None:
        if scaling is None:
            raise UnusableSceneError("the source sets `offset`, but the item gives no scale; set `scale` too")
        return replace(scaling, offset=user.offset, rule="config")
    applied = properties.get("earthsearch:boa_offset_applied")
    # Only Earth Search's COGs were rewritten. Its JPEG 2000 assets are ESA's originals.
    if scaling and scaling.offset and reflective and applied is not None and not band.href.lower().endswith(".jp2"):
        if str(applied).lower() == "true":
            return replace(scaling, offset=0, rule="Earth Search: offset already applied")
        return replace(scaling, rule="Earth Search: offset checked", verify_offset=True)
    return scaling


def _declared(band: AssetBand) -> Scaling | None:
    scale, offset = band.fields.get("scale"), band.fields.get("offset")
    scaling = Scaling(1 if scale is None else float(scale), float(offset or 0), "item")
    if scaling.scale == 0 or not math.isfinite(scaling.scale + scaling.offset):
        raise UnusableSceneError(f"the item's scale or offset for {band.key} is unusable; set `scale` on the source")
    # GDAL-based tools write scale 1 and offset 0 for a file that says nothing.
    return None if (scaling.scale, scaling.offset) == (1, 0) else scaling


def _sensor_rule(band: AssetBand, properties: dict[str, Any], sensor: Sensor) -> Scaling | None:
    if sensor is HLS_L30 or sensor is HLS_S30:
        return Scaling(1e-4, 0, "HLS", assumes_16_bits=True)
    if sensor is SENTINEL_2 and (baseline := _baseline(band, properties)) is not None:
        offset = -0.1 if baseline >= _FIRST_BASELINE_WITH_OFFSET else 0
        return Scaling(1e-4, offset, "Sentinel-2 baseline", assumes_16_bits=True)
    surface_reflectance = "SR_B" in band.href.upper().rpartition("/")[2]
    if (sensor is LANDSAT_OLI or sensor is LANDSAT_TM) and surface_reflectance and _is_collection_2(band, properties):
        return Scaling(2.75e-5, -0.2, "Landsat Collection 2", assumes_16_bits=True)
    return None


def _baseline(band: AssetBand, properties: dict[str, Any]) -> float | None:
    stated = next((str(properties[field]) for field in _BASELINE_FIELDS if properties.get(field)), "")
    if match := _BASELINE.fullmatch(stated.strip()) or _BASELINE_OF_A_SAFE.search(band.href):
        return float(f"{match[1]}.{match[2]}")
    return None


def _is_collection_2(band: AssetBand, properties: dict[str, Any]) -> bool:
    return str(properties.get("landsat:collection_number")).lstrip("0") == "2" or "_02_" in band.href
