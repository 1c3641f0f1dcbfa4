"""A scene as the chip cutter needs it, whichever source announced it."""

from dataclasses import dataclass
from datetime import datetime

Bbox = tuple[float, float, float, float]

REFLECTANCE = "reflectance"
BRIGHTNESS = "brightness"  # 8-bit imagery divided by 255
UNKNOWN_UNIT = "unknown"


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
    area: Bbox | None = None
