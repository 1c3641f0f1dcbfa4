"""Reading mask files, a window at a time where the format allows."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from stream_cssl.replay.images import Window, check_size, is_tiff, open_tiff, reading, tiff_window
from stream_cssl.replay.voc.legend import NO_VALUE, Legend

_ONE_VALUE = "a mask needs one whole number a pixel, in a single-band or palette PNG or TIFF"


@contextmanager
def open_mask(file: Path) -> Iterator[tuple[tuple[int, ...], Callable[[Window], Tensor]]]:
    """Its height and width, and what reads a window's values. Nodata becomes NO_VALUE."""
    with reading(file):
        if is_tiff(file):
            with open_tiff(file) as raster:
                yield raster.shape, lambda window: _values(raster.read(window=tiff_window(window)), raster.nodata)
        else:
            bands = _read_sbd(file) if file.suffix == ".mat" else _read_picture(file)
            yield bands.shape[1:], lambda window: _values(bands[:, window[0], window[1]], None)


def values_in(mask: Tensor) -> frozenset[int]:
    return frozenset(mask.unique_consecutive().unique().tolist())


def as_classes(mask: Tensor, legend: Legend) -> Tensor:
    runs, lengths = mask.unique_consecutive(return_counts=True)
    values, places = runs.unique(return_inverse=True)
    classes = torch.tensor([legend.class_of(value) for value in values.tolist()], dtype=torch.uint8)
    return classes[places].repeat_interleave(lengths).view(mask.shape)


def _read_picture(file: Path) -> NDArray[Any]:
    with Image.open(file) as picture:
        if picture.format not in ("PNG", "BMP"):
            raise ValueError(f"{picture.format} blurs the values of classes, and {_ONE_VALUE}")
        check_size(picture.width * picture.height)
        bands = np.atleast_3d(np.array(picture)).transpose(2, 0, 1)
        return bands[:-1] if picture.mode.endswith("A") else bands


def _read_sbd(file: Path) -> NDArray[Any]:
    from scipy.io.matlab import MatReadError, loadmat

    try:
        return np.asarray(loadmat(file)["GTcls"][0]["Segmentation"][0])[None]
    except (MatReadError, zlib.error, KeyError, IndexError, TypeError) as error:
        raise ValueError("it is not one of SBD's class masks") from error


def _values(bands: NDArray[Any], nodata: float | None) -> Tensor:
    mask = bands[0]
    if len(bands) > 1 and (bands != mask).any():
        raise ValueError(f"it has colours, and {_ONE_VALUE}")
    missing = mask != mask if nodata is None else (mask != mask) | (mask == nodata)
    with np.errstate(invalid="ignore"):
        values = mask.astype(np.int32, order="C")
    if not ((values == mask) | missing).all():
        raise ValueError(f"it has fractions or huge values, and {_ONE_VALUE}")
    values[missing] = NO_VALUE
    return torch.from_numpy(values)
