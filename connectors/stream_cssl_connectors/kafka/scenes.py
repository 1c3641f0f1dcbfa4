"""From an announced message to a scene. Pointers are followed here, in a reader, with its retries and its deadline."""

from collections.abc import Sequence
from datetime import UTC, datetime
from urllib.parse import quote

from stream_cssl_connectors.errors import UnusableSceneError, UnwantedSceneError
from stream_cssl_connectors.kafka.announcing import HEADER, RAW
from stream_cssl_connectors.kafka.messages import ItemId, Link, contents_of
from stream_cssl_connectors.kafka.settings import KafkaSettings
from stream_cssl_connectors.loose_files import describe_files
from stream_cssl_connectors.rasters import RasterFiles
from stream_cssl_connectors.remote.hrefs import absolute_href, without_query
from stream_cssl_connectors.scene import RASTER_SUFFIXES, WHOLE_IMAGE, Scene
from stream_cssl_connectors.stac.client import BrokenDocumentError, Document, StacClient, kind_of
from stream_cssl_connectors.stac.items import describe_announced
from stream_cssl_connectors.stac.listing import announce, is_wanted
from stream_cssl_connectors.stac.locations import base_of


def describe_message(payload: bytes, bands: Sequence[str], settings: KafkaSettings, files: RasterFiles) -> Scene:
    if not payload.startswith(RAW):
        return describe_announced(payload, bands, settings, files)
    sent = datetime.fromtimestamp(HEADER.unpack_from(payload)[1], UTC)
    contents = contents_of(payload[HEADER.size :], settings.json_path)
    if len(contents) != 1:
        raise UnusableSceneError(f"the message holds {len(contents)} scenes; publish it again, now that it can be read")
    (content,) = contents
    if isinstance(content, dict):
        item, base = content, base_of(content, settings)
    else:
        href = files.hold(content, "message") if isinstance(content, bytes) else _locate(content, settings)
        if isinstance(content, bytes) or without_query(href).lower().endswith(RASTER_SUFFIXES):
            return describe_files("message", {WHOLE_IMAGE: href}, sent, bands, settings, files)
        item, base = _fetch_item(href, settings), href
    announced = announce(item, base, settings)
    if announced.acquired and not is_wanted(item, announced.acquired, settings):
        raise UnwantedSceneError("the source's filters leave it out")
    return describe_announced(announced.payload, bands, settings, files)


def _locate(pointer: Link | ItemId, settings: KafkaSettings) -> str:
    if isinstance(pointer, Link):
        try:
            return absolute_href(pointer.href, "", settings.readable_folders)
        except ValueError as error:
            raise UnusableSceneError(str(error)) from None
    if not settings.stac_url:
        raise UnusableSceneError("the message names a collection and an id; set `stac_url` to the API that has them")
    if not (pointer.collection.strip(".") and pointer.id.strip(".")):
        raise UnusableSceneError("the message's collection or id is only dots, which no URL can hold")
    root, mark, query = settings.stac_url.partition("?")
    path = f"collections/{quote(pointer.collection, safe='')}/items/{quote(pointer.id, safe='')}"
    return f"{root.rstrip('/')}/{path}{mark}{query}"


def _fetch_item(href: str, settings: KafkaSettings) -> Document:
    client = StacClient(settings)
    try:
        with client.session:
            document = client.fetch(href)
    except BrokenDocumentError as error:
        raise UnusableSceneError(str(error)) from None
    if kind_of(document) != "item":
        raise UnusableSceneError(f"{href} is not a STAC item; point at an item, or at a .tif or .jp2 file")
    return document
