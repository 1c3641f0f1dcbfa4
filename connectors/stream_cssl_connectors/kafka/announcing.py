"""From a record to announcements, with no look at the network: a slow pointer must not hold up the consumer."""

import json
import struct
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from stream_cssl_connectors.errors import UnusableSceneError, printable
from stream_cssl_connectors.kafka.messages import MAX_MESSAGE_BYTES, Content, ItemId, Link, contents_of
from stream_cssl_connectors.kafka.settings import KafkaSettings
from stream_cssl_connectors.source import Announcement
from stream_cssl_connectors.stac.listing import announce, announce_broken, digest, is_wanted
from stream_cssl_connectors.stac.locations import base_of

# A payload is an announced item, which is JSON, or this header and then a message.
RAW = b"\0"
HEADER = struct.Struct("<cd")  # RAW, and the record's time


def announcements_of(record: Any, settings: KafkaSettings) -> Iterator[Announcement]:
    message: bytes = record.value or b""
    if not message.strip():
        return  # a tombstone
    place = f"{record.topic}/{record.partition}@{record.offset}"
    # Offsets start again when a topic is made anew, so they alone do not identify a message.
    identity = [place, record.timestamp, sha256(message).hexdigest()]
    sent = min(max(record.timestamp or 0, 0) / 1000, time.time())
    if len(message) > MAX_MESSAGE_BYTES:
        problem = f"the message is larger than {MAX_MESSAGE_BYTES // 2**20} MiB; send a pointer to the file"
        yield announce_broken(digest(identity), problem, place)
        return
    try:
        contents = contents_of(message, settings.json_path)
    except UnusableSceneError:
        # Kept whole, so that it can be read again once the config is mended.
        yield Announcement(digest(identity), place, None, HEADER.pack(RAW, sent) + message)
        return
    for position, content in enumerate(contents):
        if isinstance(content, dict):
            announced = announce(content, base_of(content, settings), settings)
            if announced.acquired is None:
                yield Announcement(digest([*identity, position]), f"{place} {announced.item}", None, announced.payload)
            elif is_wanted(content, announced.acquired, settings):
                yield announced
        else:
            payload = HEADER.pack(RAW, sent) + _alone(content, settings)
            name = printable(_name_of(content) or place)
            yield Announcement(digest([*identity, position]), name, datetime.fromtimestamp(sent, UTC), payload)


def _alone(content: Link | ItemId | bytes, settings: KafkaSettings) -> bytes:
    """A message that says only this."""
    if isinstance(content, bytes):
        return content
    if isinstance(content, ItemId):
        return json.dumps({"collection": content.collection, "id": content.id}).encode()
    return json.dumps({"href": settings.unsigned(content.href)}).encode()


def _name_of(content: Content) -> str | None:
    return content.href if isinstance(content, Link) else content.id if isinstance(content, ItemId) else None
