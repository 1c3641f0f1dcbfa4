"""Putting STAC items on a topic."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

from kafka import KafkaProducer
from kafka.errors import MessageSizeTooLargeError

from stream_cssl_connectors.errors import FeedError
from stream_cssl_connectors.kafka.connection import TIMEOUT_MS, client_options, explained
from stream_cssl_connectors.kafka.settings import KafkaSettings
from stream_cssl_connectors.remote.hrefs import ANYWHERE, absolute_href
from stream_cssl_connectors.stac.client import Document
from stream_cssl_connectors.stac.listing import MALFORMED
from stream_cssl_connectors.stac.settings import StacSettings
from stream_cssl_connectors.stac.source import StacSource


def items_at(source: StacSettings) -> Iterator[Document]:
    """Whole items, with links that hold wherever they are read."""
    with closing(StacSource(source, whole_items=True)) as feed:
        for announced in feed.poll():
            payload = json.loads(announced.payload)
            if "problem" in payload:
                raise FeedError(f"{announced.item}: {payload['problem']}")
            item, base = payload["item"], payload["base"]
            try:
                for asset in item["assets"].values():
                    with suppress(ValueError):  # a link that we do not read ourselves
                        asset["href"] = absolute_href(asset["href"], base, ANYWHERE)
            except MALFORMED:
                raise FeedError(f"the assets of {item['id']} do not follow the STAC specification") from None
            yield item | {"links": []}


def publish(settings: KafkaSettings, items: Iterable[Document]) -> int:
    """Returns once the broker has them all."""
    with explained(settings):
        producer = KafkaProducer(**client_options(settings, KafkaProducer.DEFAULT_CONFIG), max_block_ms=TIMEOUT_MS)
        try:
            sent = [
                producer.send(settings.topic, json.dumps(item).encode(), str(item["id"]).encode()) for item in items
            ]
            for receipt in sent:
                receipt.get(3 * TIMEOUT_MS / 1000)
        except MessageSizeTooLargeError:
            raise FeedError("an item is larger than a Kafka message may be; publish its URL instead") from None
        finally:
            producer.close(timeout=2)
    return len(sent)
