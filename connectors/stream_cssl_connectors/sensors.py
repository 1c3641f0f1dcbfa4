"""Band names, and what we know of each satellite."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta


@dataclass(frozen=True)
class Sensor:
    common_names: Mapping[str, str] = field(default_factory=dict)
    nodata: float | None = None

    def canonical(self, name: str) -> str:
        """One spelling for `red`, `B4`, `b04`, `B04_10m`, `SR_B4.TIF` and `red-jp2`."""
        name = _DECORATION.sub("", name.strip().lower())
        name = _LEADING_ZERO.sub("b", name)
        name = _SYNONYMS.get(re.sub(r"[-_ ]", "", name), name)
        return self.common_names.get(name, name)


_DECORATION = re.compile(r"^(sr|st|oli|tirs|tm|etm)_(?=b\d|qa)|\.(tiff?|jp2)$|-jp2$|_\d+m$")
_LEADING_ZERO = re.compile(r"^b0(?=\d)")
_SYNONYMS = {"nearinfrared": "nir", "swir1": "swir16", "swir2": "swir22", "grey": "gray", "panchromatic": "pan"}

# fmt: off
SENTINEL_2 = Sensor({
    "b1": "coastal", "b2": "blue", "b3": "green", "b4": "red", "b5": "rededge1", "b6": "rededge2", "b7": "rededge3",
    "b8": "nir", "b8a": "nir08", "b9": "nir09", "b10": "cirrus", "b11": "swir16", "b12": "swir22",
    "rededge071": "rededge1", "rededge075": "rededge2", "rededge078": "rededge3",
}, nodata=0)
LANDSAT_OLI = Sensor({
    "b1": "coastal", "b2": "blue", "b3": "green", "b4": "red", "b5": "nir08", "b6": "swir16", "b7": "swir22",
    "b8": "pan", "b9": "cirrus", "b10": "lwir11", "b11": "lwir12", "nir": "nir08",
}, nodata=0)
LANDSAT_TM = Sensor({
    "b1": "blue", "b2": "green", "b3": "red", "b4": "nir08", "b5": "swir16", "b6": "lwir", "b7": "swir22",
    "nir": "nir08",
}, nodata=0)
# fmt: on
HLS_L30 = Sensor(LANDSAT_OLI.common_names, nodata=-9999)
HLS_S30 = Sensor(SENTINEL_2.common_names, nodata=-9999)
OTHER_SENSOR = Sensor()

VISIBLE_BANDS = frozenset({"coastal", "blue", "green", "red", "pan"})
REFLECTIVE_BANDS = VISIBLE_BANDS | set(SENTINEL_2.common_names.values()) | {"yellow", "rededge"}

_POLAR_PLATFORM = re.compile(r"(sentinel|landsat|s)[-_ ]?(\d+[a-z]?)")
_HLS_NAME = re.compile(r"\bhls2?[._-]?([ls]30)(?![a-z\d])")
_LANDSAT_NAME = re.compile(r"\bl[cote](\d\d)_l[12]")
_SENTINEL_2_NAME = re.compile(r"\bs2([a-z])_")
_SENTINEL_2_ONLY = re.compile(r"(?<![a-z\d])(b8a|t\d\d[a-z]{3}_\d{8}t\d{6})(?![a-z\d])")


def canonical_platform(name: str) -> str:
    name = name.strip().lower()
    if match := _POLAR_PLATFORM.fullmatch(name):
        return f"{'landsat' if match[1] == 'landsat' else 'sentinel'}-{match[2]}"
    return name


def recognise_platform(declared: str | None, names: str) -> str | None:
    """`names` is whatever names the product: its id, its collection and its files."""
    names = names.lower()
    # HLS items name the satellite, if anything, but their encoding is their own.
    if match := _HLS_NAME.search(names):
        return f"hls-{match[1]}"
    if declared:
        return canonical_platform(declared)
    if match := _LANDSAT_NAME.search(names):
        return f"landsat-{int(match[1])}"
    if match := _SENTINEL_2_NAME.search(names):
        return f"sentinel-2{match[1]}"
    return "sentinel-2" if _SENTINEL_2_ONLY.search(names) else None


def sensor_of(platform: str) -> Sensor:
    if platform in ("hls-l30", "hls-s30"):
        return HLS_L30 if platform == "hls-l30" else HLS_S30
    if platform.startswith("sentinel-2"):
        return SENTINEL_2
    if platform in ("landsat-4", "landsat-5", "landsat-7"):
        return LANDSAT_TM
    if (match := re.fullmatch(r"landsat-(\d+)", platform)) and int(match[1]) >= 8:
        return LANDSAT_OLI
    return OTHER_SENSOR


def pass_tolerance(platform: str) -> timedelta:
    """How far apart two items of one pass can be stamped.

    Providers stamp either the tile or the start of the strip, and the next orbit is about 100 minutes later. Of an
    unknown platform we assume nothing: it may be geostationary.
    """
    polar = _POLAR_PLATFORM.fullmatch(platform) or platform.startswith("hls-")
    return timedelta(minutes=45) if polar else timedelta()


def common_name(band: str) -> str:
    """The likeliest meaning of a band name when no sensor is known. Sentinel-2 and Landsat 8 agree on B1 to B4."""
    return SENTINEL_2.canonical(band)
