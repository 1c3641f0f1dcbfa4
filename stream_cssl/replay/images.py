"""Reading a data set's image files, and making squares of them."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from stream_cssl.errors import UserError
from stream_cssl.learning.batches import filled
from stream_cssl_connectors.errors import printable

if TYPE_CHECKING:
    from rasterio.io import DatasetReader

_MAX_VALUES = 200_000_000
_FILL_VALUES = 1e30  # float32's extremes mark nodata, often without a tag
_SAMPLED_FILES = 32
_RGB = ("red", "green", "blue")

Window = tuple[slice, slice]


@dataclass(frozen=True)
class ImageFormat:
    bands: tuple[str, ...]
    eight_bit: bool
    side: int
    seconds_to_decode: float

    @property
    def unnamed_bands_notice(self) -> str | None:
        return (
            "The files do not name their bands, so the pretrained filters see the mean of them all. "
            "Name them in file order, like --set bands=blue,green,red,nir."
            if self.bands[0] == "band1" and len(self.bands) > 1
            else None
        )


def survey(
    files: Sequence[Path],
    max_side: int,
    given: tuple[str, ...] | None,
    usual: tuple[str, ...],
    window: Window | None = None,
) -> ImageFormat:
    """What most of a sample of the files is like. `usual` names the bands of a known data set."""
    kinds = {}
    for file in files[:: -(-len(files) // _SAMPLED_FILES)]:
        began = time.perf_counter()
        with open_image(file) as (_, read):
            image = read(window)
        kinds[file] = (len(image), image.dtype == torch.uint8), min(image.shape[1:]), time.perf_counter() - began
    kind = Counter(kind for kind, _, _ in kinds.values()).most_common(1)[0][0]
    count, eight_bit = kind
    if given and len(given) != count:
        raise UserError(f"`data.bands` names {len(given)} bands, but the images have {count}; name each, in file order")
    bands = given or (
        usual if len(usual) == count else _band_names(next(f for f in kinds if kinds[f][0] == kind), count)
    )
    _, sides, seconds = zip(*kinds.values(), strict=True)
    return ImageFormat(bands, eight_bit, max(min(median_low(sides), max_side), 8), median_low(seconds))


def decode(file: Path, wanted: ImageFormat) -> Tensor:
    """The largest central square, resized."""
    with open_image(file, wanted) as (_, read):
        image = read(None)
        if image.is_floating_point() and image.isnan().flatten(1).all(1).any():
            raise ValueError("one of its bands has no valid pixel")
    return as_square(central_square(filled(image) if image.is_floating_point() else image), wanted.side)


@contextmanager
def open_image(
    file: Path, wanted: ImageFormat | None = None
) -> Iterator[tuple[tuple[int, ...], Callable[[Window | None], Tensor]]]:
    """Its height and width, and what reads a window or, for None, the whole. Nodata becomes NaN."""

    def checked(image: Tensor) -> Tensor:
        if wanted and (len(image), image.dtype == torch.uint8) != (len(wanted.bands), wanted.eight_bit):
            raise UserError(
                f"{file} has {_describe(len(image), image.dtype == torch.uint8)}, and most images have "
                f"{_describe(len(wanted.bands), wanted.eight_bit)}; convert it or move it away"
            )
        return image

    with reading(file):
        if is_tiff(file):
            with open_tiff(file) as raster:
                if raster.colorinterp[0].name != "palette":
                    yield raster.shape, lambda window: checked(_read_tiff(raster, window))
                    return
        picture = checked(_read_picture(file))
        yield picture.shape[1:], lambda window: picture[:, window[0], window[1]] if window else picture


def central_square(image: Tensor) -> Tensor:
    side = min(image.shape[1:])
    top, left = ((length - side) // 2 for length in image.shape[1:])
    return image[:, top : top + side, left : left + side]


def as_square(image: Tensor, side: int, mode: str = "bilinear") -> Tensor:
    if image.shape[1:] != (side, side):
        image = functional.interpolate(image[None], side, mode=mode, antialias=mode == "bilinear")[0]
    return image.contiguous()


def _describe(bands: int, eight_bit: bool) -> str:
    return f"{bands} band(s) of {'8 bits' if eight_bit else 'more than 8 bits'}"


def is_tiff(file: Path) -> bool:
    return file.suffix.lower() in (".tif", ".tiff")


@contextmanager
def reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(
            printable(f"cannot read {file}: {error.__cause__ or error}; replace it or move it away")
        ) from None


def _read_picture(file: Path) -> Tensor:
    with Image.open(file, formats=("JPEG", "PNG", "TIFF", "BMP", "WEBP")) as picture:
        check_size(3 * picture.width * picture.height)
        if picture.mode.startswith(("I", "F")):
            return torch.from_numpy(np.array(picture, np.float32))[None]
        return torch.from_numpy(np.array(picture.convert("RGB"))).permute(2, 0, 1)


def _read_tiff(raster: "DatasetReader", window: Window | None) -> Tensor:
    if window is None:
        check_size(raster.count * raster.height * raster.width)
    colours, place = [colour.name for colour in raster.colorinterp], tiff_window(window)
    if raster.dtypes[0] == "uint8":
        # Grey and transparent images become RGB, as they do from a PNG.
        if raster.count == 1 or colours == ["gray", "alpha"]:
            return torch.from_numpy(raster.read([1, 1, 1], window=place))
        transparent = colours == [*_RGB, "alpha"] and _names_in(raster)[3] is None
        return torch.from_numpy(raster.read([1, 2, 3] if transparent else None, window=place))
    image, nodata = torch.from_numpy(raster.read(out_dtype="float32", window=place)), raster.nodata
    return image.masked_fill((image.abs() > _FILL_VALUES) | (image == (np.nan if nodata is None else nodata)), np.nan)


def tiff_window(window: Window | None) -> tuple[tuple[int, int], ...] | None:
    return tuple((span.start, span.stop) for span in window) if window else None


def check_size(values: int) -> None:
    if values > _MAX_VALUES:
        raise ValueError(f"it has {values:,} values, and the limit is {_MAX_VALUES:,}")


@contextmanager
def open_tiff(file: Path) -> Iterator["DatasetReader"]:
    import rasterio  # only here, so that JPEG and PNG sets need no GDAL

    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    # Or GDAL lists the whole class folder for each file.
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"), rasterio.open(file, driver="GTiff") as raster:
        yield raster


def _names_in(raster: "DatasetReader") -> list[str | None]:
    from stream_cssl_connectors.stac.unnamed import names_in

    return names_in(raster)


def _band_names(file: Path, count: int) -> tuple[str, ...]:
    if is_tiff(file):
        with open_tiff(file) as raster:
            names = tuple(printable(name).strip().lower()[:64] for name in _names_in(raster) if name)
        if len(set(names) - {""}) == len(names) == count:
            return names
    return _RGB if count == 3 else tuple(f"band{number}" for number in range(1, count + 1))
