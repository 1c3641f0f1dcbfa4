"""An announced scene's way through the ledger, until it is stored or set aside."""

import json
import time
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from stream_cssl.state.ledger import Ledger
from stream_cssl_connectors.errors import printable

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 5, 3600
RELEASE = "UPDATE scenes SET state = 'pending', attempts = 0, retry_at = 0, reason = NULL WHERE state = 'quarantined'"


@dataclass(frozen=True)
class PendingScene:
    id: int
    source: str
    item: str
    allowance: float | None
    attempts: int
    payload: bytes


def next_due(ledger: Ledger, now: float, passed_over: set[int], paused_sources: list[str]) -> PendingScene | None:
    rows = ledger.rows(
        "SELECT id, source, item, allowance, attempts, payload FROM scenes "
        "WHERE state = 'pending' AND round IS NOT NULL AND retry_at <= ? "
        "AND id NOT IN (SELECT value FROM json_each(?)) AND source NOT IN (SELECT value FROM json_each(?)) "
        "ORDER BY round, acquired_at, item, key LIMIT 1",
        *(now, json.dumps(list(passed_over)), json.dumps(paused_sources)),
    )
    return PendingScene(**{**rows[0], "payload": zlib.decompress(rows[0]["payload"])}) if rows else None


def _settle_unless_changed(ledger: Ledger, sql: str, scene: PendingScene, *parameters: object) -> None:
    """A poll may have brought a mended announcement while the old one was being read."""
    ledger.execute(f"{sql} WHERE id = ? AND payload = ?", *parameters, scene.id, zlib.compress(scene.payload))


def defer(ledger: Ledger, scene: PendingScene, reason: str, at_least: float = 0) -> None:
    retry_at = time.time() + max(min(_FIRST_RETRY_SECONDS * 2**scene.attempts, _LONGEST_RETRY_SECONDS), at_least)
    with ledger.transaction():
        change = "UPDATE scenes SET attempts = attempts + 1, retry_at = ?, reason = ?"
        _settle_unless_changed(ledger, change, scene, retry_at, printable(reason))
        ledger.count("scene_retries")


def quarantine(ledger: Ledger, scene: PendingScene, reason: str) -> None:
    _settle_unless_changed(ledger, "UPDATE scenes SET state = 'quarantined', reason = ?", scene, printable(reason))


def forget(ledger: Ledger, scene: PendingScene) -> None:
    _settle_unless_changed(ledger, "DELETE FROM scenes", scene)


def skip_as_thinned(ledger: Ledger, scene: PendingScene) -> None:
    with ledger.transaction():
        ledger.execute("UPDATE scenes SET state = 'thinned', payload = NULL WHERE id = ?", scene.id)
        ledger.count("scenes_thinned", label="skipped")


def note_arrival(ledger: Ledger, source: str, acquired_at: float) -> None:
    arrivals = ledger.fact("arrivals") or {}
    newest = max(arrivals.get(source, {}).get("newest_at") or acquired_at, acquired_at)
    ledger.set_fact("arrivals", arrivals | {source: {"newest_at": newest, "stored_at": time.time()}})


def expect_arrivals(ledger: Ledger, sources: Iterable[str]) -> None:
    """A source's silence counts from now, so that one which never gives a scene is noticed too."""
    known, newest = ledger.fact("arrivals") or {}, "SELECT max(acquired_at) FROM scenes WHERE source = ? AND chips"
    ledger.set_fact(
        "arrivals",
        {
            name: known.get(name) or {"newest_at": ledger.value(newest, name), "stored_at": time.time()}
            for name in sources
        },
    )


def quarantined(ledger: Ledger) -> list[dict[str, str]]:
    rows = ledger.rows("SELECT item, source, reason FROM scenes WHERE state = 'quarantined' ORDER BY id")
    return [dict(row) for row in rows]


def release_quarantined(ledger: Ledger, item: str | None = None) -> int:
    return ledger.execute(f"{RELEASE} AND (?1 IS NULL OR item = ?1)", item)
