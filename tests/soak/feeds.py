"""Feeds of thousands of scenes, which share a few files."""

import json
from datetime import UTC, datetime, timedelta

from tests.support.feeds import digital_numbers

KINDS = 20


def grow(feed, scenes, side=128, spoil=lambda number, item: item):
    """To that many scenes, at 5,000 a year."""
    while len(feed.items) < KINDS:
        feed.add(values=digital_numbers(len(feed.items), side))
    for number in range(KINDS + 1, scenes + 1):
        if not (file := feed.catalogue.parent / f"{number}.json").exists():
            item = feed.items[number * 7 % KINDS + 1] | {"id": f"scene-{number}"}
            acquired = datetime(2026, 4, 1, tzinfo=UTC) + number * timedelta(days=365 / 5000)
            item["properties"] = item["properties"] | {"datetime": acquired.isoformat()}
            file.write_text(json.dumps(spoil(number, item)))
    links = [{"rel": "item", "href": f"./{number}.json"} for number in range(1, scenes + 1)]
    feed._write(feed.catalogue, {"type": "Catalog", "id": "test", "links": links})
