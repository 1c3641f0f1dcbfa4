"""The `type: stac` entry of a config."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pydantic import Field, ValidationInfo, field_validator, model_validator

from stream_cssl_connectors.errors import printable
from stream_cssl_connectors.scene import Bbox, Scene
from stream_cssl_connectors.settings import AnyCase, CommaSeparated, Duration, EndTime, StartTime, resolve_path
from stream_cssl_connectors.source import Source, SourceSettings


class StacSettings(SourceSettings):
    type: Annotated[Literal["stac"], AnyCase]
    url: str = Field(min_length=1)
    collections: Annotated[tuple[str, ...], CommaSeparated] = ()
    bbox: Annotated[Bbox, CommaSeparated] | None = None
    since: StartTime | None = None
    until: EndTime | None = None
    max_cloud_cover: float | None = Field(None, ge=0, le=100)
    look_back: Duration = timedelta(days=45)

    @field_validator("url")
    @classmethod
    def _locate(cls, url: str, info: ValidationInfo) -> str:
        url = url.strip()
        parts = urlsplit(url)
        if parts.scheme in ("http", "https"):
            return parts.geturl()
        if parts.scheme == "file":
            return url2pathname(parts.path)
        if "://" in url:
            raise ValueError(f"{parts.scheme}:// cannot be read; give an http(s) URL or a path")
        return str(resolve_path(url, info))

    @field_validator("bbox")
    @classmethod
    def _check_bbox(cls, bbox: Bbox | None) -> Bbox | None:
        if bbox and not (abs(bbox[0]) <= 180 and abs(bbox[2]) <= 180 and -90 <= bbox[1] < bbox[3] <= 90):
            raise ValueError("give [west, south, east, north] in degrees, with south below north")
        return bbox

    @model_validator(mode="after")
    def _check_period(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError("`since` is later than `until`; swap them")
        return self

    def identity(self) -> Sequence[str]:
        return "stac", printable(self.url), *self.collections, *map(str, self.bbox or ())

    # The imports wait until they are needed, so that reading a config stays quick.
    def open(self) -> Source:
        from stream_cssl_connectors.stac.source import StacSource

        return StacSource(self)

    def describe(self, payload: bytes, bands: Sequence[str]) -> Scene:
        from stream_cssl_connectors.stac.items import describe_item

        return describe_item(payload, bands, self, self.bbox)
