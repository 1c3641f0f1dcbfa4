"""What a message can be. It is only ever read as JSON, as text or as a raster."""

import base64
import json
import re
from dataclasses import dataclass
from typing import Any

from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.stac.client import Document, kind_of

MAX_MESSAGE_BYTES = 64 * 2**20
_MAX_ENVELOPES = 8
_RASTER_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"\0\0\0\x0cjP  ", b"\x89PNG", b"\xff\xd8\xff")
_LINK = re.compile(r"(/|\w+://).*")
_URL_FIELDS = ("href", "url", "uri")
_ID_FIELDS = ("id", "item", "item_id")


@dataclass(frozen=True)
class Link:
    """To an item or a raster."""

    href: str


@dataclass(frozen=True)
class ItemId:
    collection: str
    id: str


Content = Document | Link | ItemId | bytes  # an item, two kinds of pointer, or a raster


def contents_of(message: bytes, json_path: str | None) -> list[Content]:
    """Raises UnusableSceneError."""
    try:
        return _unwrap(message, json_path, _MAX_ENVELOPES)
    except (ValueError, RecursionError) as error:
        raise UnusableSceneError(f"the message is neither JSON, a URL nor a GeoTIFF ({error})") from None


def _unwrap(node: Any, json_path: str | None, envelopes_left: int) -> list[Content]:
    if envelopes_left < 0:
        raise UnusableSceneError(f"the message has more than {_MAX_ENVELOPES} envelopes around its content")
    if isinstance(node, bytes):
        if node.startswith(_RASTER_SIGNATURES):
            return [node]
        node = node.decode(json.detect_encoding(node))
    if isinstance(node, str):
        text = node.strip()
        if _LINK.fullmatch(text):
            return [Link(text)]
        node = json.loads(text)
    if json_path and (found := _follow(node, json_path)) is not None:
        return _unwrap(found, None, envelopes_left - 1)
    if isinstance(node, dict):
        node = _open(node, json_path)
        if isinstance(node, Link | ItemId) or (isinstance(node, dict) and _is_item(node)):
            return [node]
    elif not isinstance(node, str | list):
        raise UnusableSceneError("the message holds a bare value, where a STAC item or a pointer to one should be")
    parts = node if isinstance(node, list) else [node]
    return [content for part in parts for content in _unwrap(part, json_path, envelopes_left - 1)]


def _is_item(document: Document) -> bool:
    return kind_of(document) == "item" and "assets" in document


def _open(document: Document, json_path: str | None) -> Any:
    """What lies one envelope further in."""
    if _is_item(document):
        return document
    if "data_base64" in document:
        return base64.b64decode(str(document["data_base64"]))
    # An ItemCollection, an SNS notification, a CloudEvent.
    for field in ("features", "Message", "data"):
        if field in document:
            return document[field]
    text = {field.lower(): value for field, value in document.items() if isinstance(value, str)}
    if href := next(filter(None, map(text.get, _URL_FIELDS)), None):
        return Link(href)
    collection = text.get("collection") or text.get("collection_id")
    if collection and (name := next(filter(None, map(text.get, _ID_FIELDS)), None)):
        return ItemId(collection, name)
    remedy = f"nor has it anything at `json_path` {json_path}" if json_path else "set `json_path` to where one is"
    raise UnusableSceneError(
        f"the message, with the fields {', '.join(list(document)[:20])}, is no STAC item and no pointer; {remedy}"
    )


def _follow(node: Any, json_path: str) -> Any:
    """Dotted, as in `detail.items.0`, or a JSON Pointer. JSON within a string is entered too."""
    path = json_path.strip().removeprefix("$").replace("[", ".").replace("]", "")
    try:
        for step in filter(None, path.split("/" if path.startswith("/") else ".")):
            node = json.loads(node) if isinstance(node, str) else node
            node = node[int(step) if isinstance(node, list) else step]
    except (LookupError, TypeError, ValueError):
        return None
    return node
