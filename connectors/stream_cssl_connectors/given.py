"""A scene that someone hands over, where no feed has listed it."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from stream_cssl_connectors.errors import printable
from stream_cssl_connectors.loose_files import describe_files
from stream_cssl_connectors.rasters import RasterFiles
from stream_cssl_connectors.remote.hrefs import without_query
from stream_cssl_connectors.scene import WHOLE_IMAGE, Scene
from stream_cssl_connectors.source import Announcement, Listener, Source, SourceSettings
from stream_cssl_connectors.stac.items import describe_announced

_ABOUT_THE_FEED = {"type", "name", "poll_every", "max_readers", "bbox", "area"}


def reading_rules(source: SourceSettings) -> dict[str, Any]:
    """How a source reads files, and on which hosts, without what it lists."""
    return {key: getattr(source, key) for key in SourceSettings.model_fields if key not in _ABOUT_THE_FEED}


class GivenSettings(SourceSettings):
    """Reads a remote raster, or an item whose files are all remote."""

    type: str = "given"
    trusted_urls: tuple[str, ...] = ()

    def own_urls(self) -> list[str]:
        return list(self.trusted_urls)

    def identity(self) -> Sequence[str]:
        return ()

    def open(self, listener: Listener) -> Source:
        raise TypeError("a given scene has no feed")

    def describe(self, payload: bytes, bands: Sequence[str], files: RasterFiles) -> Scene:
        if href := json.loads(payload).get("href"):
            name = without_query(href).rpartition("/")[2]
            return describe_files(name, {WHOLE_IMAGE: href}, datetime.now(UTC), bands, self, files)
        return describe_announced(payload, bands, self, files)


def announce_link(href: str) -> Announcement:
    return Announcement(printable(href), printable(href), None, json.dumps({"href": href}).encode())
