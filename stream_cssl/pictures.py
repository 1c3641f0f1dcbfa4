"""Chips as people can see them."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stream_cssl_connectors.scene import BRIGHTNESS, REFLECTANCE
from stream_cssl_connectors.sensors import common_name

THUMBNAIL_SIDE = 64
_TRUE_COLOUR = ("red", "green", "blue")
_NODATA_COLOUR = (255, 0, 255)


def pictures_of(
    chips: NDArray[np.float32], bands: Sequence[str], units: Sequence[str], ranges: Sequence[Any] | None = None
) -> NDArray[np.uint8]:
    """(n, height, width, 3). Reflectance gets a fixed stretch, so that a wrong scale or offset shows.

    Other units are stretched to `ranges`, or else chip by chip.
    """
    names = [common_name(band) for band in bands]
    has_colour = set(_TRUE_COLOUR) <= set(names)
    shown = [names.index(colour) for colour in _TRUE_COLOUR] if has_colour else [at % len(names) for at in range(3)]
    channels = []
    for at in shown:
        values = chips[:, at]
        fixed = {REFLECTANCE: (0, 0.3 if has_colour else 0.5), BRIGHTNESS: (0, 1)}.get(units[at])
        black, white = fixed or (ranges[at] if ranges else np.percentile(values, (2, 98), (1, 2), keepdims=True))
        stretched = np.clip((values - black) / np.maximum(white - black, 1e-12, dtype=np.float32), 0, 1)
        channels.append(stretched if units[at] == BRIGHTNESS else stretched**0.6)
    pictures = np.stack(channels, axis=-1) * 255
    pictures[np.isnan(pictures).any(axis=-1)] = _NODATA_COLOUR
    return np.asarray(pictures.round(), np.uint8)


def thumbnails_of(chips: NDArray[np.float32], bands: Sequence[str], units: Sequence[str]) -> list[bytes]:
    """A JPEG file of each chip."""
    files = []
    for picture in pictures_of(chips, bands, units):
        image, file = Image.fromarray(picture), BytesIO()
        image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        image.save(file, "JPEG", quality=85, optimize=True)
        files.append(file.getvalue())
    return files
