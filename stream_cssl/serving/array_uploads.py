"""A .npy upload as chips."""

import io
import math
import threading
from http import HTTPStatus
from tokenize import TokenError

import numpy as np
from fastapi import HTTPException
from numpy.lib import format as npy
from numpy.typing import NDArray

from stream_cssl.registry.card import Card
from stream_cssl.serving.parameters import (
    UploadParameters,
    band_positions,
    check_chip_count,
    given_bands,
    scale_advice,
    unprocessable,
)
from stream_cssl_connectors.radiometry import is_plausible

NPY_MAGIC = npy.MAGIC_PREFIX
_PARSING = threading.Lock()  # NumPy reads the header with `ast`, which is not thread-safe in Python 3.11


def chips_of_array(body: bytes, card: Card, parameters: UploadParameters, max_chips: int) -> NDArray[np.float32]:
    array = _parse(body)
    size = card.chip_size
    wrong_shape = array.ndim not in (3, 4) or array.shape[-2:] != (size, size) or not array.size
    names = None if wrong_shape else given_bands(parameters, array.shape[-3])
    if wrong_shape or (names is None and array.shape[-3] != len(card.bands)):
        raise unprocessable(
            f"{card.version} needs chips shaped ({len(card.bands)}, {size}, {size}), or a stack of them, with the "
            f"bands {', '.join(card.bands)}; the array is {array.shape}"
        )
    chips = array.reshape(-1, *array.shape[-3:])
    check_chip_count(len(chips), max_chips)
    if parameters.nodata is not None or parameters.resolution is not None:
        raise unprocessable("`nodata` and `resolution` apply to rasters, not to a .npy; leave them out")
    if chips.dtype.kind != "f" and parameters.scale is None:
        raise unprocessable(f"the array holds {chips.dtype} numbers; {scale_advice(card)}")

    with np.errstate(over="ignore", invalid="ignore"):
        pixels = (chips[:, band_positions(card, names)] if names else chips).astype(np.float32, order="C")
        pixels *= parameters.scale or 1
        pixels += parameters.offset or 0
    if not np.isfinite(pixels).all():
        raise unprocessable("the array holds NaN or infinite values; fill them, or leave those chips out")
    for band, unit, median in zip(card.bands, card.units, np.median(pixels[..., ::8, ::8], (0, 2, 3)), strict=True):
        if not is_plausible(unit, median):
            raise unprocessable(f"the median of {band} is {median:.4g}, which is no {unit}; {scale_advice(card)}")
    return pixels


def _parse(body: bytes) -> NDArray[np.generic]:
    """Not np.load, which allocates whatever the header claims before it looks at the data."""
    stream = io.BytesIO(body)
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        with _PARSING:
            shape, fortran_order, dtype = read_header(stream)
        if dtype.kind not in "fiu":
            raise unprocessable(f"the array holds {dtype} values; send real numbers, such as float32")
        values = np.frombuffer(body, dtype, math.prod(shape), stream.tell())
        return values.reshape(shape, order="F" if fortran_order else "C")
    except (ValueError, OverflowError, SyntaxError, TypeError, TokenError) as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"the .npy file is corrupt or cut short: {error}") from None
