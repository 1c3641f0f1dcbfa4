"""The `type: stac` entry of a config, and the filters of every source that carries STAC items."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from stream_cssl_connectors.errors import printable
from stream_cssl_connectors.remote.hrefs import ANYWHERE, absolute_href, is_remote
from stream_cssl_connectors.scene import Scene
from stream_cssl_connectors.settings import CommaSeparated, Duration, EndTime, StartTime, resolve_path
from stream_cssl_connectors.source import Listener, Source, SourceSettings

if TYPE_CHECKING:
    from stream_cssl_connectors.rasters import RasterFiles


def _locate(url: str, info: ValidationInfo) -> str:
    url = url.strip()
    if urlsplit(url).scheme == "file":
        return url2pathname(urlsplit(url).path)
    return absolute_href(url, "") if "://" in url else str(resolve_path(url, info))


UrlOrPath = Annotated[str, Field(min_length=1), AfterValidator(_locate)]


class ItemSourceSettings(SourceSettings):
    collections: Annotated[tuple[str, ...], CommaSeparated] = ()
    since: StartTime | None = None
    until: EndTime | None = None
    max_cloud_cover: float | None = Field(None, ge=0, le=100)

    @model_validator(mode="after")
    def _check_period(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError("`since` is later than `until`; swap them")
        return self


class StacSettings(ItemSourceSettings):
    url: UrlOrPath
    look_back: Duration = timedelta(days=45)

    @property
    def readable_folders(self) -> Sequence[Path]:
        return () if is_remote(self.url) else ANYWHERE

    def own_urls(self) -> list[str]:
        return [self.url]

    def identity(self) -> Sequence[str]:
        return printable(self.url), *self.collections, *map(str, self.region.bbox if self.region else ())

    # The imports wait until they are needed, so that reading a config stays quick.
    def open(self, listener: Listener) -> Source:
        from stream_cssl_connectors.stac.source import StacSource

        return StacSource(self)

    def describe(self, payload: bytes, bands: Sequence[str], files: "RasterFiles") -> Scene:
        from stream_cssl_connectors.stac.items import describe_announced

        return describe_announced(payload, bands, self, files)
