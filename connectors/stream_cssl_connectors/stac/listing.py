"""Turning a listed item into an announcement, and filtering it whatever the server did."""

import json
from datetime import datetime
from hashlib import sha256
from typing import Any

from stream_cssl_connectors.area import Area, Bbox
from stream_cssl_connectors.errors import printable
from stream_cssl_connectors.remote.hrefs import without_query
from stream_cssl_connectors.settings import parse_time
from stream_cssl_connectors.source import Announcement, SourceSettings
from stream_cssl_connectors.stac.settings import ItemSourceSettings

MALFORMED = (AttributeError, IndexError, KeyError, TypeError, ValueError, OverflowError)


def acquisition_time(item: Any) -> datetime:
    properties = item["properties"]
    stamp = properties.get("datetime") or properties.get("start_datetime")
    if stamp is None:
        raise ValueError("it has neither `datetime` nor `start_datetime`")
    return parse_time(stamp)


def announce(item: Any, base: str, settings: SourceSettings, whole: bool = False) -> Announcement:
    """Unless `whole`, the payload has only what reading the scene needs."""
    try:
        name = str(item["id"])
    except MALFORMED:
        return announce_broken(f"{base}#{digest(item)[:8]}", f"{base} lists an item that has no id")
    try:
        acquired = acquisition_time(item)
    except MALFORMED as error:
        return announce_broken(f"{base}#{name}", f"the item's time cannot be read: {error}", name)
    # Ids repeat across home-made catalogues, so time and place are part of an item's identity. Its URL is not.
    place = [round(edge, 2) for edge in _bbox(item) or ()] or item.get("bbox")
    key = digest([item.get("collection"), name, acquired.isoformat(), place])
    kept = dict(item) if whole else {field: item.get(field) for field in ("id", "collection", "properties")}
    kept["assets"] = _unsigned(item.get("assets"), settings)
    return Announcement(
        key, printable(name), acquired, json.dumps({"item": kept, "base": without_query(base)}).encode()
    )


def announce_broken(href: str, problem: str, name: str | None = None) -> Announcement:
    """Something that is not a usable item still gets a place in the quarantine, where an operator will see it."""
    payload = json.dumps({"problem": printable(problem)}).encode()
    return Announcement(digest(printable(href)), printable(name or href), None, payload)


def is_wanted(item: Any, acquired: datetime, settings: ItemSourceSettings) -> bool:
    cloud_cover, bbox, region = _cloud_cover(item), _bbox(item), settings.region
    return not (
        (settings.collections and item.get("collection") not in (*settings.collections, None))
        or (settings.since and acquired < settings.since)
        or (settings.until and acquired > settings.until)
        or (region and bbox and not region.meets(Area.of_item(bbox)))
        or (settings.max_cloud_cover is not None and cloud_cover > settings.max_cloud_cover)
    )


def _cloud_cover(item: Any) -> float:
    try:
        return float(item["properties"]["eo:cloud_cover"])
    except MALFORMED:
        return 0


def _bbox(item: Any) -> Bbox | None:
    """None unless it is in degrees. Home-made items often give the file's own coordinates."""
    try:
        edges = [float(edge) for edge in item["bbox"]]
        half = len(edges) // 2
        west, south, east, north = edges[0], edges[1], edges[half], edges[half + 1]
    except MALFORMED:
        return None
    return (west, south, east, north) if abs(west) <= 360 >= abs(east) and -90 <= south <= north <= 90 else None


def _unsigned(assets: Any, settings: SourceSettings) -> Any:
    try:
        return {
            key: asset | {"href": settings.unsigned(asset["href"])} if "href" in asset else asset
            for key, asset in assets.items()
        }
    except MALFORMED:
        return assets


def digest(value: object) -> str:
    return sha256(json.dumps(value).encode()).hexdigest()[:32]
