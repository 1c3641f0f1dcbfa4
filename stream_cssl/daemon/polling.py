"""Asking the sources what is new, and writing it down before anything is read."""

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from dataclasses import replace
from itertools import islice

from stream_cssl.config.schema import Config
from stream_cssl.scheduling.thinning import share_out_backlog
from stream_cssl.state import announcements
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import checksum
from stream_cssl.state.ledger import Ledger
from stream_cssl_connectors.errors import as_feed_error
from stream_cssl_connectors.source import Announcement, Listener, SourceSettings

logger = logging.getLogger(__name__)

_ANNOUNCEMENTS_PER_COMMIT = 200
_FIRST_ROUND_SECONDS = 10
_LONGEST_BACKOFF_SECONDS = 30
_RECORD_HEALTH_EVERY_SECONDS = 5
_REPEAT_ERRORS_EVERY_SECONDS = 600


class _Feed:
    """One source. Each poll runs on a thread, so that a stalled feed holds up neither the others nor the commits."""

    def __init__(self, settings: SourceSettings, config: Config, state_id: str) -> None:
        self._settings, self._state = settings, StateDirectory(config.state_dir)
        selection = settings.identity() if settings.is_stream else settings.selection()
        reading = settings, config.chips, config.schedule.backlog_chips
        self.record = announcements.SourceRecord(
            settings.label, _digest(selection), _digest(reading), settings.is_stream
        )
        # Two sources with different areas want different chips of the same scene.
        self._key_suffix = f"/{_digest(settings.region)[-12:]}" if settings.region else ""
        self.source = settings.open(Listener(state_id, self._unread, self._report_gap))
        self.running: Future[None] | None = None
        self.has_polled = self.is_closing = False
        self.has_news = True  # a crash may have left some
        self.error: str | None = None
        self.due_at = 0.0
        self._failures, self._retry_after = 0, 0.0
        self._health: object = None
        self._health_due_at = self._error_due_at = 0.0

    def start(self) -> None:
        def run() -> None:
            try:
                self._poll()
            except BaseException as error:
                done.set_exception(error)
            else:
                done.set_result(None)

        done = self.running = Future[None]()
        # Not an executor's thread, which would keep the process from exiting while a server stalls.
        threading.Thread(target=run, name=self.record.name, daemon=True).start()

    def _poll(self) -> None:
        began, error_before = time.thread_time(), self.error
        self.error, self._retry_after = None, 0
        new, malformed = 0, []
        with self._state.ledger() as ledger:
            announced = self._until_it_fails()
            while batch := list(islice(announced, _ANNOUNCEMENTS_PER_COMMIT)):
                if self.is_closing:
                    return
                new += announcements.record_announcements(ledger, self.record, batch)
                malformed += [scene.key for scene in batch if scene.acquired is None]
            if not self.error:
                try:
                    self.source.acknowledge()
                except Exception as error:
                    self._fail(error)
            if not (self.error or self.record.is_stream):
                announcements.forget_mended(ledger, self.record.name, malformed)
            self._record_health(ledger)
        self._log(new, error_before)
        self.has_news |= bool(new)
        self.due_at = time.monotonic() + self._pause(time.thread_time() - began)

    def _until_it_fails(self) -> Iterator[Announcement]:
        try:
            for announced in self.source.poll():
                yield replace(announced, key=announced.key + self._key_suffix)
        except Exception as error:  # no answer from a feed may stop the other feeds
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        failure = as_feed_error(error)
        self.error, self._retry_after = str(failure), failure.retry_after

    def _pause(self, cpu_seconds: float) -> float:
        pause = self._settings.poll_every.total_seconds()
        self._failures = min(self._failures + 1, 16) if self.error else 0
        if self.error:
            return max(pause, self._retry_after, min(0.125 * 2**self._failures, _LONGEST_BACKOFF_SECONDS))
        # Going over a large folder again and again must not take a whole core.
        rest = min(4 * cpu_seconds, _LONGEST_BACKOFF_SECONDS)
        return max(pause if self.source.drained else min(pause, 0.1), rest)

    def _record_health(self, ledger: Ledger) -> None:
        health = self.error, self.source.lag
        if health != self._health or time.monotonic() >= self._health_due_at:
            self._health, self._health_due_at = health, time.monotonic() + _RECORD_HEALTH_EVERY_SECONDS
            ledger.execute(
                "UPDATE sources SET error = ?1, lag = ?2, listed_at = iif(?1 IS NULL, ?3, listed_at) WHERE name = ?4",
                *(*health, time.time(), self.record.name),
            )

    def _log(self, new: int, error_before: str | None) -> None:
        if self.error and (not error_before or time.monotonic() >= self._error_due_at):
            self._error_due_at = time.monotonic() + _REPEAT_ERRORS_EVERY_SECONDS
            logger.error("source %s: %s", self.record.name, self.error)
        if new or (not self.error and (error_before or not self.has_polled)):
            logger.info("source %s: %d new scene%s", self.record.name, new, "" if new == 1 else "s")

    def _unread(self) -> int:
        with self._state.ledger() as ledger:
            return announcements.unread(ledger, self.record.name)

    def _report_gap(self, problem: str) -> None:
        logger.error("source %s: %s", self.record.name, problem)
        with self._state.ledger() as ledger:
            ledger.count("source_gaps", label=self.record.name)

    @property
    def is_exhausted(self) -> bool:
        return self.has_polled and not self.running and bool(self.error or self.source.drained)


class Poller:
    def __init__(self, config: Config, ledger: Ledger, until_idle: bool) -> None:
        self._config, self._ledger, self._until_idle = config, ledger, until_idle
        state_id = announcements.state_id(ledger)
        self._feeds = [_Feed(settings, config, state_id) for settings in config.sources]
        announcements.register_sources(ledger, [feed.record for feed in self._feeds])
        self._first_round_ends_at = float("inf") if until_idle else time.monotonic() + _FIRST_ROUND_SECONDS

    @property
    def errors(self) -> dict[str, str]:
        return {feed.record.name: feed.error for feed in self._feeds if feed.error}

    @property
    def running(self) -> list[Future[None]]:
        return [feed.running for feed in self._feeds if feed.running]

    @property
    def is_exhausted(self) -> bool:
        return all(feed.is_exhausted for feed in self._feeds)

    def tend(self) -> None:
        """Queue what finished polls have found, and start those that are due. Never waits."""
        for feed in self._feeds:
            if feed.running and feed.running.done():
                feed.running.result()
                feed.running, feed.has_polled = None, True
        # The first listings are sorted together, so that the order does not depend on which server is quicker.
        if all(feed.has_polled for feed in self._feeds):
            is_settled = all(feed.record.is_stream or feed.is_exhausted for feed in self._feeds)
            ends_at = 0 if is_settled else time.monotonic() + _FIRST_ROUND_SECONDS
            self._first_round_ends_at = min(self._first_round_ends_at, ends_at)
        if time.monotonic() >= self._first_round_ends_at:
            self._queue([feed for feed in self._feeds if feed.has_polled and feed.has_news and not feed.running])
        for feed in self._feeds:
            if not feed.running and time.monotonic() >= feed.due_at and not (self._until_idle and feed.is_exhausted):
                feed.start()

    def _queue(self, feeds: list[_Feed]) -> None:
        if feeds:
            with self._ledger.transaction():
                announcements.close_round(self._ledger, [feed.record for feed in feeds])
                share_out_backlog(self._ledger, self._config.schedule.backlog_chips, self._config.chips.max_per_scene)
        for feed in feeds:
            feed.has_news = False

    def close(self) -> None:
        for feed in self._feeds:
            feed.is_closing = True
        wait(self.running, timeout=1)
        for feed in self._feeds:
            if not feed.running or feed.running.done():
                feed.source.close()


def _digest(settings: object) -> str:
    return checksum(repr(settings).encode(errors="replace"))
