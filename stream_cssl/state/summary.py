"""The state of the whole pipeline, for `status`, the status page and the metrics."""

import json
from dataclasses import dataclass
from typing import Any

from stream_cssl.state.catalogue import serving_space
from stream_cssl.state.ledger import Ledger

_RECENT_TASKS = 10


@dataclass(frozen=True)
class Summary:
    chips: int
    scenes: int
    quarantined: int
    tasks: int
    versions: int
    serving: str | None
    space: str | None
    space_change: dict[str, str] | None
    held_back_in_a_row: int
    pending_scenes: int
    thinned_scenes: int
    untrained_chips: int
    open_chips: int
    unembedded_chips: int | None  # None until the embed role has run
    memory_chips: int
    buffer_bytes: int
    buffer_full: bool
    tasks_by_state: dict[str, int]
    recent_tasks: list[dict[str, Any]]
    sources: list[dict[str, Any]]


def closed_through(ledger: Ledger) -> int:
    return ledger.value("SELECT last_chip FROM tasks ORDER BY id DESC LIMIT 1") or 0


def trained_through(ledger: Ledger) -> int:
    """Tasks train in order, so every chip up to this id has had its turn."""
    return ledger.value("SELECT last_chip FROM tasks WHERE state != 'waiting' ORDER BY id DESC LIMIT 1") or 0


def untrained_chips(ledger: Ledger) -> int:
    return ledger.total("chips_stored") - trained_through(ledger)


def summarise(ledger: Ledger) -> Summary:
    with ledger.transaction(writes=False):
        scenes, tasks = (tally(ledger, table, "state") for table in ("scenes", "tasks"))
        stored, embedded = ledger.total("chips_stored"), ledger.fact("embedded_through")
        memory_chips, memory_bytes = ledger.rows(
            "SELECT total(chips), total(bytes) FROM shards WHERE first_chip IS NULL"
        )[0]
        return Summary(
            chips=stored - ledger.total("chips_evicted"),
            scenes=scenes.get("stored", 0),
            quarantined=scenes.get("quarantined", 0),
            tasks=sum(tasks.values()),
            versions=ledger.value("SELECT count(*) FROM versions"),
            serving=ledger.fact("serving"),
            space=serving_space(ledger),
            space_change=ledger.fact("space_change"),
            held_back_in_a_row=ledger.value(
                "SELECT count(*) FROM versions WHERE verdict = 'refused' AND number > "
                "(SELECT coalesce(max(number), -1) FROM versions WHERE verdict != 'refused')"
            ),
            pending_scenes=scenes.get("pending", 0),
            thinned_scenes=ledger.total("scenes_thinned"),
            untrained_chips=untrained_chips(ledger),
            open_chips=stored - closed_through(ledger),
            unembedded_chips=None if embedded is None else stored - max(embedded, ledger.total("chips_evicted")),
            memory_chips=int(memory_chips),
            buffer_bytes=ledger.total("feed_bytes") + int(memory_bytes),
            buffer_full=ledger.fact("buffer_full_after") is not None,
            tasks_by_state={state: tasks.get(state, 0) for state in ("waiting", "trained", "failed")},
            recent_tasks=_recent_tasks(ledger),
            sources=_sources(ledger),
        )


def _sources(ledger: Ledger) -> list[dict[str, Any]]:
    gaps, arrivals = ledger.counts("source_gaps"), ledger.fact("arrivals") or {}
    # With max(), SQLite takes the bare column from the row that has the maximum.
    delayed = {
        source: {"retrying": count, "retry_reason": reason}
        for source, count, reason, _ in ledger.rows(
            "SELECT source, count(*), reason, max(retry_at) FROM scenes "
            "WHERE state = 'pending' AND attempts GROUP BY source"
        )
    }
    return [
        {**row, "gaps": int(gaps.get(row["name"], 0)), "retrying": 0, "retry_reason": None}
        | arrivals.get(row["name"], {"newest_at": None, "stored_at": None})
        | delayed.get(row["name"], {})
        for row in ledger.rows("SELECT name, listed_at, error, lag FROM sources")
    ]


def tally(ledger: Ledger, table: str, column: str) -> dict[str, int]:
    return {row[0]: row[1] for row in ledger.rows(f"SELECT {column}, count(*) FROM {table} GROUP BY {column}")}


def _recent_tasks(ledger: Ledger) -> list[dict[str, Any]]:
    """The last ten, or with a long backlog the ten around the one in training."""
    training = ledger.value("SELECT min(id) FROM tasks WHERE state = 'waiting'")
    rows = ledger.rows(
        "SELECT id, last_chip - first_chip + 1 AS chips, tasks.reason, closed_at, state, step, steps, error, "
        "name AS version, verdict, versions.reason AS verdict_reason, "
        "(SELECT losses FROM curves WHERE task = tasks.id ORDER BY step DESC LIMIT 1) AS losses "
        "FROM tasks LEFT JOIN versions ON task = id WHERE id < ? ORDER BY id DESC LIMIT ?",
        training + _RECENT_TASKS // 2 if training else 2**62,
        _RECENT_TASKS,
    )
    return [{**row, "losses": json.loads(row["losses"] or "{}")} for row in reversed(rows)]
