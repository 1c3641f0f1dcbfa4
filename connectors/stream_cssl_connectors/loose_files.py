"""A scene from files that came without an item: one multi-band file, or a file a band."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from hashlib import blake2b
from io import BytesIO
from os import SEEK_END
from pathlib import Path

from rasterio.io import DatasetReader

from stream_cssl_connectors.errors import UnreachableSceneError
from stream_cssl_connectors.rasters import RasterFiles
from stream_cssl_connectors.remote.hrefs import is_remote, without_query
from stream_cssl_connectors.scene import Scene
from stream_cssl_connectors.settings import parse_time
from stream_cssl_connectors.source import SourceSettings
from stream_cssl_connectors.stac.items import describe_item

# TIFF's own DateTime is when the file was written, so it is not among them.
_TIME_TAGS = (("IMAGERY", "ACQUISITIONDATETIME"), (None, "ACQUISITIONDATETIME"), (None, "SENSING_TIME"))
_STRIPES, _STRIPE_BYTES = 64, 2**14


def describe_files(
    name: str,
    hrefs: Mapping[str, str],
    arrived: datetime,
    bands: Sequence[str],
    user: SourceSettings,
    files: RasterFiles,
) -> Scene:
    """`hrefs` is by band name, or has WHOLE_IMAGE. They must have been checked by the caller."""
    assets = {key: {"href": href, "roles": ["data"]} for key, href in hrefs.items()}
    item = {"id": name, "properties": {"datetime": arrived.isoformat()}, "assets": assets}
    scene = describe_item(item, None, bands, user, files)
    first = scene.bands[0].href
    file = files.open(first)
    acquired = _time_in(file)
    # Without a time or a place, only its content tells a copy from a new scene.
    fingerprint = None if acquired and file.crs else _fingerprint(first, files)
    return replace(scene, acquired=acquired or arrived, fingerprint=fingerprint, may_lack_crs=True)


def _time_in(file: DatasetReader) -> datetime | None:
    for domain, tag in _TIME_TAGS:
        with suppress(KeyError, ValueError):
            return parse_time(file.tags(ns=domain)[tag].partition(";")[0])
    return None


def _fingerprint(href: str, files: RasterFiles) -> str:
    digest = blake2b(digest_size=16)
    if is_remote(href):
        answer = files.access.probe(href)
        if answer.is_passing_fault:
            raise UnreachableSceneError(f"{href} answered {answer.text}", answer.retry_after)
        digest.update(f"{without_query(href)} {answer.version}".encode(errors="replace"))
        return digest.hexdigest()
    # The size, and a mebibyte taken evenly from all over the file, which is all of a small one.
    with BytesIO(files.held[href]) if href in files.held else Path(href).open("rb") as content:
        size = content.seek(0, SEEK_END)
        digest.update(str(size).encode())
        for start in range(0, size, max(size // _STRIPES, _STRIPE_BYTES)):
            content.seek(start)
            digest.update(content.read(_STRIPE_BYTES))
    return digest.hexdigest()
