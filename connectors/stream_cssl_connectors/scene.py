"""A scene as the chip cutter needs it, whichever source announced it."""

from dataclasses import dataclass
from datetime import datetime

REFLECTANCE = "reflectance"
BRIGHTNESS = "brightness"  # 8-bit imagery divided by 255
UNKNOWN_UNIT = "unknown"

RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".png", ".jpg", ".jpeg")
WHOLE_IMAGE = "image"  # the asset name of a file that holds all of a scene's bands


@dataclass(frozen=True)
class Scaling:
    """physical value = stored value * scale + offset"""

    scale: float
    offset: float
    rule: str
    verify_offset: bool = False
    assumes_16_bits: bool = False  # a sensor's rule says nothing of a file that someone has converted


@dataclass(frozen=True)
class Band:
    """One band of one file. What is None here is left to the file."""

    name: str
    href: str
    index: int = 1
    scaling: Scaling | None = None
    nodata: float | None = None
    unit: str | None = None
    asset: str | None = None  # the feed's own name for the file


@dataclass(frozen=True)
class CloudMask:
    href: str
    kind: str
    index: int = 1


@dataclass(frozen=True)
class Scene:
    platform: str
    acquired: datetime
    bands: tuple[Band, ...]
    mask: CloudMask | None = None
    # Where `acquired` is only the time of arrival, this tells a copy from a new scene.
    fingerprint: str | None = None
    may_lack_crs: bool = False
