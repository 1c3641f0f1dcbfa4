"""The sources in the ledger, and what they have announced."""

import json
import sqlite3
import time
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from uuid import uuid4

from stream_cssl.state.ledger import Ledger
from stream_cssl.state.scenes import RELEASE
from stream_cssl_connectors.source import Announcement


@dataclass(frozen=True)
class SourceRecord:
    name: str
    selection: str  # a digest of the settings that decide which scenes are wanted,
    reading: str  # and of those that decide how they are read
    is_stream: bool


def state_id(ledger: Ledger) -> str:
    ledger.execute("INSERT OR IGNORE INTO facts VALUES ('id', ?)", json.dumps(uuid4().hex))
    return str(ledger.fact("id"))


def register_sources(ledger: Ledger, sources: Sequence[SourceRecord]) -> None:
    with ledger.transaction():
        before = {row["name"]: row for row in ledger.rows("SELECT * FROM sources")}
        for name, old in before.items():
            if any((new.name, new.selection) == (name, old["selection"]) for new in sources):
                continue
            ledger.execute("DELETE FROM sources WHERE name = ?", name)
            if not old["is_stream"]:
                # The first poll announces again those that are still wanted.
                ledger.execute("DELETE FROM scenes WHERE source = ? AND state IN ('pending', 'quarantined')", name)
            else:
                # Nothing will announce these again. Without an heir, ingest sets them aside.
                heir = next((new.name for new in sources if new.selection == old["selection"]), name)
                ledger.execute(
                    "UPDATE scenes SET source = ?, round = coalesce(round, 0) WHERE source = ? AND payload IS NOT NULL",
                    *(heir, name),
                )
        for new in sources:
            if new.name not in before or before[new.name]["reading"] != new.reading:
                # The change may be the remedy for a quarantined, delayed or thinned scene.
                ledger.execute(f"{RELEASE} AND source = ?", new.name)
                ledger.execute(
                    "UPDATE scenes SET allowance = NULL, retry_at = 0 WHERE state = 'pending' AND source = ?", new.name
                )
            ledger.execute(
                "INSERT INTO sources (name, selection, reading, is_stream) VALUES (?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET reading = excluded.reading",
                *(new.name, new.selection, new.reading, new.is_stream),
            )


def forget_mended(ledger: Ledger, source: str, still_malformed: list[str]) -> None:
    """A malformed item stands in the quarantine under a key of its own, which mending it does not release."""
    ledger.execute(
        "DELETE FROM scenes WHERE state = 'quarantined' AND source = ? AND acquired_at IS NULL "
        "AND key NOT IN (SELECT value FROM json_each(?))",
        source,
        json.dumps(still_malformed),
    )


def record_announcements(ledger: Ledger, source: SourceRecord, announcements: Iterable[Announcement]) -> int:
    """Returns how many scenes are new, or were set aside and have changed since."""
    with ledger.transaction():
        return sum(_record(ledger, source, announced, announced.key) for announced in announcements)


def _record(ledger: Ledger, source: SourceRecord, announced: Announcement, key: str) -> int:
    known: sqlite3.Row | None = next(iter(ledger.rows("SELECT * FROM scenes WHERE key = ?", key)), None)
    if known is None:
        if announced.supersedes:
            superseded = "DELETE FROM scenes WHERE state = 'quarantined' AND source = ? AND item = ?"
            ledger.execute(superseded, source.name, announced.item)
        return ledger.execute(
            "INSERT INTO scenes (key, source, item, acquired_at, discovered_at, state, payload) "
            "VALUES (?, ?, ?, ?, ?, 'pending', ?)",
            *(key, source.name, announced.item, announced.acquired and announced.acquired.timestamp(), time.time()),
            zlib.compress(announced.payload),
        )
    if known["payload"] is None:
        return 0
    if known["source"] != source.name:
        if known["state"] == "quarantined":
            # This source may be able to read what the other could not.
            return _record(ledger, source, announced, f"{key}@{source.name}")
        if not source.is_stream:
            return 0
        # A stream takes the scene over: the other source may leave the config, and only that one can announce it again.
    elif zlib.decompress(known["payload"]) == announced.payload:
        return 0
    change = "UPDATE scenes SET source = ?, payload = ? WHERE id = ?"
    ledger.execute(change, source.name, zlib.compress(announced.payload), known["id"])
    return ledger.execute(f"{RELEASE} AND id = ?", known["id"])


def unread(ledger: Ledger, source: str) -> int:
    """Scenes that wait for a retry do not count, or a dead file server would stop the whole stream."""
    return int(
        ledger.value("SELECT count(*) FROM scenes WHERE state = 'pending' AND source = ? AND NOT attempts", source)
    )


def close_round(ledger: Ledger, sources: Sequence[SourceRecord]) -> None:
    """Give these sources' newly listed scenes their place in the queue. Call in a transaction."""
    waiting = "SELECT id FROM scenes WHERE state = 'pending' AND round IS NULL AND source = ? ORDER BY id"
    last = shared = ledger.total("polling_rounds") + 1
    places = []
    for source in sources:
        for (scene,) in ledger.rows(waiting, source.name):
            # A stream's order must not depend on how its messages fell into polls.
            last += source.is_stream
            places.append((last if source.is_stream else shared, scene))
    if places:
        ledger.execute_many("UPDATE scenes SET round = ? WHERE id = ?", places)
        ledger.count("polling_rounds", last - shared + 1)
