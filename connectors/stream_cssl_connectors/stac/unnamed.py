"""Band names for a raster that its item does not describe: the user's, or the file's own."""

from itertools import zip_longest
from typing import Any

import numpy as np
from rasterio.io import DatasetReader

from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.masks import CLEAR_PIXELS
from stream_cssl_connectors.sensors import REFLECTIVE_BANDS, common_name
from stream_cssl_connectors.stac.assets import declared_bands, own_names

_NAMES_OF_BANDS = REFLECTIVE_BANDS | {"vv", "vh", "hh", "hv"}
_MOST_FILES_OPENED = 4
_SAMPLE_PIXELS = 256
_MOST_LEVELS_OF_A_MASK = 16


def undescribed(assets: dict[str, Any], wanted: list[str], user_names_them: bool) -> list[str]:
    """The assets whose files have to be asked. There are none once the item names a band of its own."""
    images = {key: declared_bands(asset) for key, asset in assets.items() if common_name(key) not in CLEAR_PIXELS}
    if user_names_them and len(images) == 1:
        return list(images)
    names = {name for bands in images.values() for at, band in enumerate(bands, 1) for name in own_names(band, at)}
    if {common_name(name) for name in (*names, *images)} & {*_NAMES_OF_BANDS, *map(common_name, wanted)}:
        return []
    return [key for key, bands in images.items() if len(bands) != 1][:_MOST_FILES_OPENED]


def with_band_names(asset: dict[str, Any], file: DatasetReader, given: tuple[str, ...]) -> dict[str, Any]:
    if given and len(given) != file.count:
        raise UnusableSceneError(f"`file_bands` names {len(given)} bands, but the file has {file.count}; name each one")
    names = zip_longest(declared_bands(asset), given or names_in(file), fillvalue=None)
    bands = [(band or {}) | {"name": None, "common_name": name} for band, name in names]
    return asset | {"eo:bands": [], "raster:bands": [], "bands": bands}


def names_in(file: DatasetReader) -> list[str | None]:
    if any(file.descriptions):
        # GDAL's Sentinel-2 driver writes "B4, central wavelength 665 nm".
        return [description and description.partition(",")[0] for description in file.descriptions]
    colours = [colour.name for colour in file.colorinterp]
    if colours[:3] == ["red", "green", "blue"] and file.count == 4 and _fourth_is_measured(file):
        colours[3] = "nir"
    # Every TIFF that is not RGB calls its first band gray.
    meaningless = ("undefined", "alpha") if set(colours) <= {"gray", "alpha"} else ("undefined", "alpha", "gray")
    return [None if colour in meaningless else colour for colour in colours]


def _fourth_is_measured(file: DatasetReader) -> bool:
    """Aerial files such as NAIP's keep near-infrared there, and often tag it as alpha."""
    if file.driver == "PNG" or file.colorinterp[3].name == "undefined":
        return bool(file.driver != "PNG")
    rows, columns = (
        (max(side - _SAMPLE_PIXELS, 0) // 2, min((side + _SAMPLE_PIXELS) // 2, side)) for side in file.shape
    )
    return len(np.unique(file.read(4, window=(rows, columns)))) > _MOST_LEVELS_OF_A_MASK
