"""Which pixels each kind of cloud mask calls clear."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

# No data, defective, cloud shadow, medium cloud, thick cloud, cirrus. Snow (11) is ground.
_SCL_REJECTED = (0, 1, 3, 8, 9, 10)
# Fill, dilated cloud, cirrus, cloud, cloud shadow.
_QA_PIXEL_REJECTED_BITS = 0b11111
# Cloud, next to cloud, cloud shadow. Nodata (255) has them all set.
_FMASK_REJECTED_BITS = 0b01110

CLEAR_PIXELS: dict[str, Callable[[NDArray[np.uint16]], NDArray[np.bool_]]] = {
    "scl": lambda classes: ~reduce(np.logical_or, (classes == rejected for rejected in _SCL_REJECTED)),
    "qa_pixel": lambda flags: flags & _QA_PIXEL_REJECTED_BITS == 0,
    "fmask": lambda flags: flags & _FMASK_REJECTED_BITS == 0,
}
