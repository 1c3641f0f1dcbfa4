"""The last two scaling rules, which need the file: its own tags, then its data type."""

from dataclasses import replace

import numpy as np
from rasterio.dtypes import in_dtype_range
from rasterio.io import DatasetReader

from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.scene import BRIGHTNESS, REFLECTANCE, UNKNOWN_UNIT, Band, Scaling
from stream_cssl_connectors.sensors import REFLECTIVE_BANDS, common_name

# Saturated Sentinel-2 pixels reach 6.55. A median above this means digital numbers or percent.
_MAX_REFLECTANCE = 7.0


class UnknownScalingError(UnusableSceneError):
    pass


def complete_from_file(band: Band, file: DatasetReader) -> tuple[Band, Scaling]:
    """Fill in what the source left open."""
    if band.index > file.count:
        raise UnusableSceneError(
            f"{band.name} should be band {band.index} of {band.href}, which has {file.count}; "
            "name the right one under the source's `assets`"
        )
    at = band.index - 1
    if file.dtypes[at].startswith("complex"):
        raise UnusableSceneError(f"{band.name} holds complex numbers; use a detected product such as Sentinel-1 RTC")
    dtype = np.dtype(file.dtypes[at])
    unit = band.unit
    if band.scaling and (dtype.name in ("uint16", "int16") or not band.scaling.assumes_16_bits):
        scaling = band.scaling
    elif (file.scales[at], file.offsets[at]) != (1, 0):
        scaling = Scaling(file.scales[at], file.offsets[at], "file tags")
    elif dtype.kind == "f":
        scaling = Scaling(1, 0, "floating point")
    elif dtype == np.uint8:
        scaling, unit = Scaling(1 / 255, 0, "8-bit"), BRIGHTNESS
    else:
        raise UnknownScalingError(
            f"{band.name} holds {dtype} numbers, and neither the item nor the file says how to scale them; "
            "set `scale` (and `offset`) on the source, for example `scale: 0.0001`"
        )
    if unit is None:
        unit = REFLECTANCE if common_name(band.name) in REFLECTIVE_BANDS else UNKNOWN_UNIT
    nodata = next((value for value in (band.nodata, file.nodatavals[at]) if _can_hold(dtype, value)), None)
    return replace(band, scaling=scaling, unit=unit, nodata=nodata), scaling


def _can_hold(dtype: np.dtype[np.generic], value: float | None) -> bool:
    return value is not None and bool(in_dtype_range(value, dtype.name))


def is_plausible(unit: str | None, median: float) -> bool:
    return unit not in (REFLECTANCE, BRIGHTNESS) or abs(median) <= _MAX_REFLECTANCE


def check_clear_median(band: Band, median: float) -> None:
    """Refuse pixels that contradict the scaling."""
    if band.scaling and band.scaling.verify_offset and median < 0:
        raise UnusableSceneError(
            f"the item says that the offset {band.scaling.offset} is still to be applied, but that puts the clear "
            f"median of {band.name} at {median:.3f}; if the files have it applied, set `scale` and `offset: 0` on "
            "the source"
        )
    if not is_plausible(band.unit, median):
        raise UnknownScalingError(
            f"the median of {band.name} is {median:.4g}, which is no {band.unit}; set `scale` on the source, "
            "or `unit` if it is another quantity"
        )
