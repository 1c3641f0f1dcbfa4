"""A GeoTIFF, JPEG 2000, PNG or JPEG upload as chips, by ingest's own cutter."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from fastapi import HTTPException
from rasterio.io import DatasetReader

from stream_cssl.registry.card import Card
from stream_cssl.serving.parameters import (
    UploadParameters,
    band_positions,
    check_band_count,
    given_bands,
    scale_advice,
    unprocessable,
)
from stream_cssl_connectors.cutting import ChipCutter, grid_for
from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.faults import GDAL_ERRORS, root_cause
from stream_cssl_connectors.grid import Grid
from stream_cssl_connectors.radiometry import UnknownScalingError, complete_from_file
from stream_cssl_connectors.rasters import RasterFiles
from stream_cssl_connectors.scene import Band, Scaling

MAX_PIXELS = 2**27  # a whole Sentinel-2 tile


@contextmanager
def cutter_for_raster(body: bytes, card: Card, parameters: UploadParameters, min_clear: float) -> Iterator[ChipCutter]:
    with RasterFiles() as files:
        href = files.hold(body, "upload")
        try:
            file = files.open(href)
            if file.width * file.height > MAX_PIXELS:
                raise HTTPException(
                    HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the raster has more than {MAX_PIXELS:,} pixels; split it"
                )
            bands = _bands(file, href, card, parameters)
            yield ChipCutter(files, bands, None, _grid(file, card, parameters), min_clear)
        except GDAL_ERRORS as error:
            raise HTTPException(
                HTTPStatus.BAD_REQUEST,
                "the body is corrupt, or is not the raw bytes of a GeoTIFF, JPEG 2000, PNG, JPEG or .npy file: "
                + _without_name(root_cause(error), href),
            ) from None
        except UnknownScalingError as error:
            raise unprocessable(f"{str(error).partition(';')[0]}; {scale_advice(card)}") from None
        except UnusableSceneError as error:
            raise unprocessable(_without_name(str(error), href)) from None


def _without_name(message: str, name: str) -> str:
    return message.replace(name, "the upload")


def _bands(file: DatasetReader, href: str, card: Card, parameters: UploadParameters) -> list[Band]:
    """Says all that is missing in one answer."""
    check_band_count(card, file.count)
    names = given_bands(parameters, file.count) or _names_in(file, card)
    positions = band_positions(card, names) if names else list(range(len(card.bands)))
    missing = [] if names else [f"the file does not name its bands; add `bands`, as in bands={','.join(card.bands)}"]
    if parameters.offset is not None and parameters.scale is None:
        raise unprocessable("`offset` needs `scale`; add it")
    scaling = Scaling(parameters.scale, parameters.offset or 0, "request") if parameters.scale else None
    bands = [
        Band(name, href, position + 1, scaling, parameters.nodata, unit)
        for name, position, unit in zip(card.bands, positions, card.units, strict=True)
    ]
    if not all(_has_known_units(band, file) for band in bands):
        missing.append(f"the file holds {file.dtypes[0]} numbers with no scale; {scale_advice(card)}")
    if missing:
        raise unprocessable(". Also, ".join(missing))
    return bands


def _has_known_units(band: Band, file: DatasetReader) -> bool:
    try:
        return complete_from_file(band, file)[0].unit == band.unit
    except UnknownScalingError:
        return False


def _names_in(file: DatasetReader, card: Card) -> list[str] | None:
    colours = [colour.name for colour in file.colorinterp]
    if "palette" in colours:
        raise unprocessable("the image holds indices into a palette, not measurements; convert it to RGB")
    if any(file.descriptions):
        return [description or "" for description in file.descriptions]
    if "red" in colours:
        return colours
    return list(card.bands) if file.count == 1 else None


def _grid(file: DatasetReader, card: Card, parameters: UploadParameters) -> Grid:
    if file.crs is None:
        return Grid(None, 1, card.chip_size)
    return grid_for([file], card.chip_size, parameters.resolution or card.resolution).around_cut_out(file)
