"""What `embed` can be told, on the command line and in Python alike."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError

from stream_cssl.config.explaining import explain
from stream_cssl.errors import UserError
from stream_cssl_connectors.area import Bbox
from stream_cssl_connectors.settings import BandName, CommaSeparated, EndTime, Settings, StartTime


class ReadingOptions(Settings):
    source: str | None = None
    bands: Annotated[tuple[BandName, ...], CommaSeparated] | None = None
    scale: float | None = Field(None, gt=0)
    offset: float | None = None
    nodata: float | None = None
    resolution: float | None = Field(None, ge=0.01, le=100_000)
    min_clear: float | None = Field(None, ge=0, le=1)

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate({key: value for key, value in given.items() if value is not None})
        except ValidationError as error:
            raise UserError("; ".join(explain(error, dict(given), cls))) from None


class EmbedOptions(ReadingOptions):
    version: str | None = None
    space: str | None = None
    bbox: Annotated[Bbox, CommaSeparated] | None = None
    collections: Annotated[tuple[str, ...], CommaSeparated] | None = None
    since: StartTime | None = None
    until: EndTime | None = None
    max_cloud_cover: float | None = Field(None, ge=0, le=100)
    thumbnails: bool = False
    cluster: str | None = None
