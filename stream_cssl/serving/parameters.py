"""The query of an upload, and what arrays and rasters have in common."""

from collections.abc import Sequence
from http import HTTPStatus

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field

from stream_cssl.registry.card import Card
from stream_cssl_connectors.sensors import common_name


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class UploadParameters(Parameters):
    bands: str | None = Field(None, description="The upload's bands in order, separated by commas.")
    scale: float | None = Field(None, gt=0, description="physical value = stored value * scale + offset")
    offset: float | None = None
    nodata: float | None = Field(None, description="A raster's nodata value, where the file has no tag for it.")
    resolution: float | None = Field(None, ge=0.01, le=100_000, description="Metres. The default is the card's.")
    source: str | None = Field(None, description="For a STAC item: the source whose rules and hosts apply.")
    bbox: str | None = Field(None, description="For a STAC item: west,south,east,north in degrees.")


def unprocessable(message: str) -> HTTPException:
    return HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, message)


def given_bands(parameters: UploadParameters, count: int) -> list[str] | None:
    if parameters.bands is None:
        return None
    names = parameters.bands.split(",")
    if len(names) != count:
        raise unprocessable(f"`bands` names {len(names)} bands, but the upload has {count}; name each one, in order")
    return names


def band_positions(card: Card, offered: Sequence[str]) -> list[int]:
    """Where each of the card's bands lies among the upload's."""
    known = [common_name(name) for name in offered]
    if any(known.count(common_name(band)) != 1 for band in card.bands):
        raise unprocessable(
            f"{card.version} needs each of the bands {', '.join(card.bands)} once, but the upload has "
            f"{', '.join(name or 'unnamed' for name in offered)}; if those names are wrong, add `bands`"
        )
    return [known.index(common_name(band)) for band in card.bands]


def check_band_count(card: Card, count: int) -> None:
    if count < len(card.bands):
        raise unprocessable(f"{card.version} needs the bands {', '.join(card.bands)}, but the upload has only {count}")


def scale_advice(card: Card) -> str:
    return f"add `scale` (and `offset`) to turn its values into {' / '.join(dict.fromkeys(card.units))}"


def check_chip_count(count: int, limit: int, remedy: str = "split it") -> None:
    if count > limit:
        raise HTTPException(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"the upload holds {count} chips, and the limit is {limit}; {remedy}, or raise `serve.max_chips`",
        )
