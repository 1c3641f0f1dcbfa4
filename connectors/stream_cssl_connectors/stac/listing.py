"""Turning a listed item into an announcement, and filtering it whatever the server did."""

import json
from datetime import datetime
from hashlib import sha256
from typing import Any

from stream_cssl_connectors.errors import printable
from stream_cssl_connectors.scene import Bbox
from stream_cssl_connectors.settings import parse_time
from stream_cssl_connectors.source import Announcement
from stream_cssl_connectors.stac.client import is_url
from stream_cssl_connectors.stac.settings import StacSettings

MALFORMED = (AttributeError, IndexError, KeyError, TypeError, ValueError)


def acquisition_time(item: Any) -> datetime:
    properties = item["properties"]
    stamp = properties.get("datetime") or properties.get("start_datetime")
    if stamp is None:
        raise ValueError("it has neither `datetime` nor `start_datetime`")
    return parse_time(stamp)


def announce(item: Any, base: str) -> Announcement:
    try:
        name = str(item["id"])
    except MALFORMED:
        return announce_broken(f"{base}#{_digest(item)[:8]}", f"{base} lists an item that has no id")
    try:
        acquired = acquisition_time(item)
    except MALFORMED as error:
        return announce_broken(f"{base}#{name}", f"the item's time cannot be read: {error}", name)
    # Ids repeat across home-made catalogues, so time and place are part of an item's identity. Its URL is not.
    place = [round(edge, 2) for edge in _bbox(item) or ()]
    key = _digest([item.get("collection"), name, acquired.isoformat(), place])
    kept = {field: item.get(field) for field in ("id", "collection", "properties", "assets")}
    return Announcement(
        key,
        printable(name),
        acquired,
        json.dumps({"item": kept, "base": base.partition("?")[0] if is_url(base) else base}).encode(),
    )


def announce_broken(href: str, problem: str, name: str | None = None) -> Announcement:
    """Something that is not a usable item still gets a place in the quarantine, where an operator will see it."""
    payload = json.dumps({"problem": printable(problem)}).encode()
    return Announcement(_digest(printable(href)), printable(name or href), None, payload)


def is_wanted(item: Any, acquired: datetime, settings: StacSettings) -> bool:
    cloud_cover = item["properties"].get("eo:cloud_cover")
    bbox = _bbox(item)
    return not (
        (settings.collections and item.get("collection") not in (*settings.collections, None))
        or (settings.since and acquired < settings.since)
        or (settings.until and acquired > settings.until)
        or (settings.bbox and bbox and not _overlap(settings.bbox, bbox))
        or (
            settings.max_cloud_cover is not None
            and isinstance(cloud_cover, int | float)
            and cloud_cover > settings.max_cloud_cover
        )
    )


def _bbox(item: Any) -> Bbox | None:
    try:
        edges = [float(edge) for edge in item["bbox"]]
        half = len(edges) // 2
        return edges[0], edges[1], edges[half], edges[half + 1]
    except MALFORMED:
        return None


def _overlap(a: Bbox, b: Bbox) -> bool:
    def spans(box: Bbox) -> list[tuple[float, float]]:
        return [(box[0], box[2])] if box[0] <= box[2] else [(box[0], 180), (-180, box[2])]

    return a[1] <= b[3] and b[1] <= a[3] and any(x[0] <= y[1] and y[0] <= x[1] for x in spans(a) for y in spans(b))


def _digest(value: object) -> str:
    return sha256(json.dumps(value).encode()).hexdigest()[:32]
