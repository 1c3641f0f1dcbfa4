"""Asking the sources what is new, and writing it down before anything is read."""

import logging
import time
from collections.abc import Iterator
from itertools import islice

from stream_cssl.config.schema import Config
from stream_cssl.scheduling.thinning import share_out_backlog
from stream_cssl.state.durable import checksum
from stream_cssl.state.ledger import Ledger
from stream_cssl.state.scenes import forget_mended, record_announcements, register_sources
from stream_cssl_connectors.errors import FeedError, printable
from stream_cssl_connectors.source import Announcement, Source

logger = logging.getLogger(__name__)

_ANNOUNCEMENTS_PER_COMMIT = 200


class Poller:
    def __init__(self, config: Config, ledger: Ledger) -> None:
        self._config, self._ledger = config, ledger
        self._sources = {settings.label: settings.open() for settings in config.sources}
        self._due_at = dict.fromkeys(self._sources, 0.0)
        self.errors: dict[str, str] = {}
        reading = config.chips, config.schedule.backlog_chips
        digests = {s.label: (_digest(s.selection()), _digest((s, reading))) for s in config.sources}
        register_sources(ledger, digests)

    def poll_due_sources(self) -> None:
        due = [settings for settings in self._config.sources if self._due_at[settings.label] <= time.monotonic()]
        for settings in due:
            self._poll(settings.label)
            self._due_at[settings.label] = time.monotonic() + settings.poll_every.total_seconds()
        if due:
            with self._ledger.transaction():
                # Counted only now, so that a listing cut short by a crash is completed within the same round.
                self._ledger.count("polling_rounds")
                share_out_backlog(self._ledger, self._config.schedule.backlog_chips, self._config.chips.max_per_scene)

    def _poll(self, name: str) -> None:
        error_before = self.errors.pop(name, None)
        announcements = self._until_it_fails(name, self._sources[name])
        new, malformed = 0, []
        while batch := list(islice(announcements, _ANNOUNCEMENTS_PER_COMMIT)):
            new += record_announcements(self._ledger, name, batch)
            malformed += [announced.key for announced in batch if announced.acquired is None]
        error = self.errors.get(name)
        if error:
            self._ledger.execute("UPDATE sources SET error = ? WHERE name = ?", error, name)
            if error != error_before:
                logger.error("source %s: %s", name, error)
        else:
            forget_mended(self._ledger, name, malformed)
            self._ledger.execute("UPDATE sources SET error = NULL, listed_at = ? WHERE name = ?", time.time(), name)
        if new or (not error and (error_before or not self._due_at[name])):
            logger.info("source %s: %d new scene%s", name, new, "" if new == 1 else "s")

    def _until_it_fails(self, name: str, source: Source) -> Iterator[Announcement]:
        try:
            yield from source.poll()
        except FeedError as error:
            self.errors[name] = str(error)
        except Exception as error:  # no answer from a feed may stop the other feeds
            self.errors[name] = printable(
                f"the feed's answer could not be understood ({type(error).__name__}: {error})"
            )


def _digest(settings: object) -> str:
    return checksum(repr(settings).encode())
