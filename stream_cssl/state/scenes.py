"""A scene's way through the ledger, from its announcement until it is stored or set aside."""

import json
import sqlite3
import time
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from stream_cssl.state.ledger import Ledger
from stream_cssl_connectors.errors import printable
from stream_cssl_connectors.source import Announcement

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 5, 3600
_RELEASE = "UPDATE scenes SET state = 'pending', attempts = 0, retry_at = 0, reason = NULL WHERE state = 'quarantined'"


@dataclass(frozen=True)
class PendingScene:
    id: int
    source: str
    item: str
    allowance: float | None
    attempts: int
    payload: bytes


def register_sources(ledger: Ledger, digests: Mapping[str, tuple[str, str]]) -> None:
    """`digests` has each source's settings for selecting scenes, and for reading them."""
    with ledger.transaction():
        for name, selection, reading in ledger.rows("SELECT name, selection, reading FROM sources"):
            if name not in digests or digests[name][0] != selection:
                # The first poll announces again those that are still wanted.
                ledger.execute("DELETE FROM scenes WHERE source = ? AND state IN ('pending', 'quarantined')", name)
                ledger.execute("DELETE FROM sources WHERE name = ?", name)
            elif digests[name][1] != reading:
                # The change may be the remedy for a quarantined or thinned scene.
                ledger.execute(f"{_RELEASE} AND source = ?", name)
                ledger.execute("UPDATE scenes SET allowance = NULL WHERE state = 'pending' AND source = ?", name)
                ledger.execute("UPDATE sources SET reading = ? WHERE name = ?", digests[name][1], name)
        ledger.execute_many(
            "INSERT OR IGNORE INTO sources (name, selection, reading) VALUES (?, ?, ?)",
            [(name, *pair) for name, pair in digests.items()],
        )


def forget_mended(ledger: Ledger, source: str, still_malformed: list[str]) -> None:
    """A malformed item stands in the quarantine under a key of its own, which mending it does not release."""
    ledger.execute(
        "DELETE FROM scenes WHERE state = 'quarantined' AND source = ? AND acquired_at IS NULL "
        "AND key NOT IN (SELECT value FROM json_each(?))",
        source,
        json.dumps(still_malformed),
    )


def record_announcements(ledger: Ledger, source: str, announcements: Iterable[Announcement]) -> int:
    """Returns how many scenes are new, or were set aside and have changed since."""
    new = 0
    with ledger.transaction():
        polling_round = ledger.total("polling_rounds")
        for announced in announcements:
            known = ledger.rows("SELECT id, source, payload FROM scenes WHERE key = ?", announced.key)
            if not known:
                new += ledger.execute(
                    "INSERT INTO scenes (key, source, item, acquired_at, discovered_at, round, state, payload) "
                    "VALUES (?, ?, ?, ?, ?, ?, 'pending', ?)",
                    announced.key,
                    source,
                    announced.item,
                    announced.acquired and announced.acquired.timestamp(),
                    time.time(),
                    polling_round,
                    zlib.compress(announced.payload),
                )
            elif _has_changed(known[0], source, announced):
                scene = known[0]["id"]
                ledger.execute("UPDATE scenes SET payload = ? WHERE id = ?", zlib.compress(announced.payload), scene)
                new += ledger.execute(f"{_RELEASE} AND id = ?", scene)
    return new


def _has_changed(scene: sqlite3.Row, source: str, announced: Announcement) -> bool:
    unread = scene["payload"] is not None
    return bool(unread and scene["source"] == source and zlib.decompress(scene["payload"]) != announced.payload)


def next_due(ledger: Ledger, now: float, passed_over: set[int]) -> PendingScene | None:
    rows = ledger.rows(
        "SELECT id, source, item, allowance, attempts, payload FROM scenes "
        "WHERE state = 'pending' AND retry_at <= ? "
        "AND id NOT IN (SELECT value FROM json_each(?)) ORDER BY round, acquired_at, item, key LIMIT 1",
        now,
        json.dumps(list(passed_over)),
    )
    return PendingScene(**{**rows[0], "payload": zlib.decompress(rows[0]["payload"])}) if rows else None


def defer(ledger: Ledger, scene: PendingScene, reason: str) -> None:
    wait = min(_FIRST_RETRY_SECONDS * 2**scene.attempts, _LONGEST_RETRY_SECONDS)
    with ledger.transaction():
        ledger.execute(
            "UPDATE scenes SET attempts = attempts + 1, retry_at = ?, reason = ? WHERE id = ?",
            time.time() + wait,
            printable(reason),
            scene.id,
        )
        ledger.count("scene_retries")


def quarantine(ledger: Ledger, scene: PendingScene, reason: str) -> None:
    ledger.execute("UPDATE scenes SET state = 'quarantined', reason = ? WHERE id = ?", printable(reason), scene.id)


def skip_as_thinned(ledger: Ledger, scene: PendingScene) -> None:
    with ledger.transaction():
        ledger.execute("UPDATE scenes SET state = 'thinned', payload = NULL WHERE id = ?", scene.id)
        ledger.count("scenes_thinned", label="skipped")


def quarantined(ledger: Ledger) -> list[dict[str, str]]:
    rows = ledger.rows("SELECT item, source, reason FROM scenes WHERE state = 'quarantined' ORDER BY id")
    return [dict(row) for row in rows]


def release_quarantined(ledger: Ledger) -> int:
    return ledger.execute(_RELEASE)
