"""Consuming a topic. An offset is committed only once its announcements are in the ledger."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.errors import CommitFailedError, KafkaError, RebalanceInProgressError

from stream_cssl_connectors.errors import FeedError
from stream_cssl_connectors.kafka.announcing import announcements_of
from stream_cssl_connectors.kafka.connection import TIMEOUT_MS, client_options, explained
from stream_cssl_connectors.kafka.settings import KafkaSettings
from stream_cssl_connectors.source import Announcement, Listener, Source

_WAIT_MS = 500
_SESSION_TIMEOUT_MS = 15_000  # how long a killed daemon keeps its partitions
_ASK_FOR_ENDS_EVERY_SECONDS = 5
_JOIN_SECONDS = 330  # a dead member of the group can hold a rebalance up for five minutes
_PREVIEW_MESSAGES = 200


def _connect(settings: KafkaSettings, **ours: Any) -> KafkaConsumer:
    defaults = {
        "session_timeout_ms": _SESSION_TIMEOUT_MS,
        "isolation_level": "read_committed",
        "allow_auto_create_topics": False,
    }
    options = defaults | client_options(settings, KafkaConsumer.DEFAULT_CONFIG) | ours
    consumer = KafkaConsumer(**options, enable_auto_commit=False, auto_offset_reset="earliest")
    try:
        if not consumer.partitions_for_topic(settings.topic):
            raise FeedError(f"the broker has no topic {settings.topic}; create it, or check the source's `topic`")
    except BaseException:
        consumer.close()
        raise
    return consumer


class _Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self) -> None:
        self.joining_since: float | None = time.monotonic()

    def on_partitions_revoked(self, revoked: object) -> None:
        self.joining_since = self.joining_since or time.monotonic()

    def on_partitions_assigned(self, assigned: object) -> None:
        self.joining_since = None


class KafkaSource(Source):
    def __init__(self, settings: KafkaSettings, listener: Listener) -> None:
        self._settings, self._listener = settings, listener
        self._consumer: KafkaConsumer | None = None
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._membership = _Membership()
        self._next_offsets: dict[TopicPartition, int] = {}
        self._uncommitted: dict[TopicPartition, int] = {}
        self._ends: dict[TopicPartition, int] = {}
        self._ends_due_at = 0.0

    def poll(self) -> Iterator[Announcement]:
        try:
            with explained(self._settings):
                records = self._fetch()
            for record in records:
                yield from announcements_of(record, self._settings)
        except BaseException:
            # The consumer is now ahead of the ledger. A new one starts at the committed offsets.
            self.close()
            raise

    def _fetch(self) -> list[Any]:
        if self._consumer is None:
            # A group of its own lets a new state directory read the topic from its start.
            group = self._settings.group_id or f"stream-cssl-{self._listener.state_id}"
            self._consumer = _connect(self._settings, group_id=group)
            self._start_afresh()
            self._consumer.subscribe([self._settings.topic], listener=self._membership)
        consumer = self._consumer
        room = self._settings.max_unread - self._listener.unread()
        # Paused, it keeps polling and so keeps its partitions.
        (consumer.resume if room > 0 else consumer.pause)(*consumer.assignment())
        batches = consumer.poll(_WAIT_MS, max_records=max(room, 1))
        # kafka-python 3.0 throws away a join that completes between two polls and starts another, maybe for ever.
        while not batches and (joining_since := self._membership.joining_since):
            if time.monotonic() - joining_since > _JOIN_SECONDS:
                raise FeedError("the broker has not let this consumer into its group; check its rights to `group_id`")
            self._ask_for_ends(consumer)
            batches = consumer.poll(_WAIT_MS, max_records=max(room, 1))
        for partition, records in batches.items():
            self._check_for_gap(consumer, partition, records[0].offset)
            self._next_offsets[partition] = self._uncommitted[partition] = records[-1].offset + 1
        self._measure_lag(consumer)
        return [record for _, records in sorted(batches.items()) for record in records]

    def _check_for_gap(self, consumer: KafkaConsumer, partition: TopicPartition, first: int) -> None:
        """The library moves an offset that is out of range to the earliest one, without a word."""
        if first == self._next_offsets.get(partition):
            return
        committed = consumer.committed(partition, timeout_ms=TIMEOUT_MS)
        if committed is None:
            return
        where = f"partition {partition.partition} jumped from offset {committed} to {first}"
        if first < committed:
            self._listener.report_gap(f"{where}: the topic was truncated or made anew, and is read again")
        elif first > committed:
            # Compaction and transactions leave holes too, but do not move the partition's start.
            lost = consumer.beginning_offsets([partition], timeout_ms=TIMEOUT_MS)[partition] - committed
            if lost > 0:
                self._listener.report_gap(f"{where}: {lost} messages expired unread; raise the topic's retention")

    def _ask_for_ends(self, consumer: KafkaConsumer) -> None:
        """A poll is as silent on a dead broker as on an idle topic. This call is not, and it works while paused."""
        if time.monotonic() >= self._ends_due_at:
            asked = list(consumer.assignment()) or [TopicPartition(self._settings.topic, 0)]
            self._ends = consumer.end_offsets(asked, timeout_ms=TIMEOUT_MS)
            self._ends_due_at = time.monotonic() + _ASK_FOR_ENDS_EVERY_SECONDS

    def _measure_lag(self, consumer: KafkaConsumer) -> None:
        self._ask_for_ends(consumer)
        lag, is_known = 0, self._membership.joining_since is None
        for partition in consumer.assignment():
            position, highwater = consumer.position(partition, timeout_ms=_WAIT_MS), consumer.highwater(partition)
            if position is None or highwater is None:
                is_known = False
            elif position > max(highwater, self._ends.get(partition, 0)) and self._is_past_the_end(consumer, partition):
                consumer.seek_to_beginning(partition)
                is_known = False
            else:
                lag += max(highwater, self._ends.get(partition, 0), position) - position
        self.lag, self.drained = lag if is_known else self.lag, is_known and not lag

    @staticmethod
    def _is_past_the_end(consumer: KafkaConsumer, partition: TopicPartition) -> bool:
        """Not every broker says so when a topic has been made anew under a group's offsets."""
        end = consumer.end_offsets([partition], timeout_ms=TIMEOUT_MS)[partition]
        return bool(consumer.position(partition, timeout_ms=TIMEOUT_MS) > end)

    def acknowledge(self) -> None:
        if self._consumer is None:
            return
        ours = self._consumer.assignment()
        offsets = {at: OffsetAndMetadata(offset, "", -1) for at, offset in self._uncommitted.items() if at in ours}
        # If a rebalance takes the partition away first, its messages come again, and the ledger knows their keys.
        with explained(self._settings), suppress(CommitFailedError, RebalanceInProgressError):
            if offsets:
                self._consumer.commit(offsets, timeout_ms=TIMEOUT_MS)
            self._uncommitted = {}

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            with suppress(KafkaError):
                consumer.close(autocommit=False, timeout_ms=2000)


class KafkaPreview(Source):
    """The newest messages, read outside any group, so that no offset moves."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings

    def poll(self) -> Iterator[Announcement]:
        topic, records = self._settings.topic, []
        with explained(self._settings), _connect(self._settings) as consumer:
            partitions = [TopicPartition(topic, number) for number in sorted(consumer.partitions_for_topic(topic))]
            consumer.assign(partitions)
            starts = consumer.beginning_offsets(partitions, timeout_ms=TIMEOUT_MS)
            ends = consumer.end_offsets(partitions, timeout_ms=TIMEOUT_MS)
            for at in partitions:
                consumer.seek(at, max(starts[at], ends[at] - max(_PREVIEW_MESSAGES // len(partitions), 1)))
            deadline = time.monotonic() + TIMEOUT_MS / 1000
            while time.monotonic() < deadline and any(consumer.position(at) < ends[at] for at in partitions):
                records += [record for batch in consumer.poll(_WAIT_MS).values() for record in batch]
        for record in records:
            yield from announcements_of(record, self._settings)
