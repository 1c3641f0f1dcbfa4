"""How physical values become stored numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stream_cssl_connectors.scene import BRIGHTNESS, REFLECTANCE

# Units that have a natural step. Anything else, such as radar power, is stored as float32.
_STEPS = {REFLECTANCE: 1e-4, BRIGHTNESS: 1 / 255}
_UINT16_MAX = 65535
_VALUES_IN_CACHE = 2**16


@dataclass(frozen=True)
class Encoding:
    """physical value = stored value * scale + offset, per band"""

    scale: list[float]
    offset: list[float]

    def decode(self, stored: NDArray[np.generic]) -> NDArray[np.float32]:
        values = stored.astype(np.float32)
        values *= _per_band(self.scale)
        values += _per_band(self.offset)
        return values


def bytes_per_value(units: Sequence[str]) -> int:
    return 2 if all(unit in _STEPS for unit in units) else 4


def encode(pixels: NDArray[np.float32], units: Sequence[str]) -> tuple[NDArray[np.generic], Encoding]:
    """Nothing is ever clipped: values that 16 bits cannot span at their unit's step stay float32.

    Offsets are whole steps, so encoding decoded values again changes nothing.
    """
    if bytes_per_value(units) == 2:
        steps = [_STEPS[unit] for unit in units]
        step = _per_band(steps)
        lowest, highest = (
            np.rint(extreme(pixels, axis=(0, 2, 3))[:, None, None] / step) for extreme in (np.min, np.max)
        )
        lowest = np.minimum(lowest, 0)
        if (highest - lowest <= _UINT16_MAX).all():
            stored, count = np.empty(pixels.shape, np.uint16), max(_VALUES_IN_CACHE // pixels[0].size, 1)
            for start in range(0, len(pixels), count):
                counts = pixels[start : start + count] / step
                np.rint(counts, out=counts)
                stored[start : start + count] = counts - lowest if lowest.any() else counts
            return stored, Encoding(steps, (lowest.ravel().astype(float) * steps).tolist())
    return pixels, Encoding([1.0] * len(units), [0.0] * len(units))


def _per_band(values: list[float]) -> NDArray[np.float32]:
    return np.array(values, np.float32)[:, None, None]
