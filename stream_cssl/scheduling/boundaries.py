"""Closing tasks. Boundaries follow from the ledger's times, so it does not matter how late the scheduler looks."""

from dataclasses import dataclass
from typing import Literal

from stream_cssl.config.schema import ScheduleSettings
from stream_cssl.state.ledger import Ledger
from stream_cssl.state.summary import closed_through

Remainder = Literal["idle", "manual"]  # the feeds are drained for good; an operator asks


@dataclass(frozen=True)
class Task:
    id: int
    first_chip: int
    last_chip: int
    reason: str

    @property
    def chips(self) -> int:
        return self.last_chip - self.first_chip + 1


def close_due_tasks(
    ledger: Ledger,
    settings: ScheduleSettings,
    now: float,
    *,
    remainder: Remainder | None = None,
    watched_through: int | None = None,
) -> list[Task]:
    """`remainder` is a reason to close what is not yet due. Chips past `watched_through` may hide a shift, and wait."""
    closed: list[Task] = []
    with ledger.transaction():
        while True:
            first_chip = closed_through(ledger) + 1
            boundary = _boundary(ledger, settings, first_chip, now, remainder)
            if settings.drift:
                boundary = _shift_before(boundary, ledger, first_chip + settings.min_chips) or boundary
            if boundary is None or (watched_through is not None and boundary[0] > watched_through):
                return closed
            number = ledger.value("SELECT coalesce(max(id), 0) + 1 FROM tasks")
            closed.append(Task(number, first_chip, *boundary))
            ledger.execute(
                "INSERT INTO tasks (id, first_chip, last_chip, reason, closed_at, state) "
                "VALUES (?, ?, ?, ?, ?, 'waiting')",
                number,
                first_chip,
                *boundary,
                now,
            )
            ledger.execute("DELETE FROM shifts WHERE first_chip <= ?", boundary[0] + 1)


def _shift_before(boundary: tuple[int, str] | None, ledger: Ledger, earliest_chip: int) -> tuple[int, str] | None:
    """Only one that was seen by then, since a prompt scheduler would not have known of any other."""
    shift = ledger.value(
        "SELECT min(first_chip) FROM shifts WHERE first_chip >= ? AND seen_at_chip <= ?",
        earliest_chip,
        boundary[0] if boundary else ledger.total("chips_stored"),
    )
    return None if shift is None else (shift - 1, "drift")


def _boundary(
    ledger: Ledger, settings: ScheduleSettings, first_chip: int, now: float, remainder: Remainder | None
) -> tuple[int, str] | None:
    newest = ledger.total("chips_stored")
    if newest < first_chip:
        return None
    full_at, enough_at = first_chip + settings.max_chips - 1, first_chip + settings.min_chips - 1
    if newest >= enough_at:
        deadline = _stored_at(ledger, first_chip) + settings.max_age.total_seconds()
        due = max(deadline, _stored_at(ledger, enough_at))
        if newest >= full_at and _stored_at(ledger, full_at) <= due:
            return full_at, "max_chips"
        if now >= due:
            late = "SELECT first_chip FROM shards WHERE first_chip > ? AND stored_at > ? ORDER BY first_chip LIMIT 1"
            return min((ledger.value(late, enough_at, due) or newest + 1) - 1, full_at), "age"
        if remainder == "idle":
            return newest, remainder
    if remainder == "manual":
        return newest, remainder
    if ledger.fact("buffer_full_after") == first_chip - 1:
        return newest, "quota"
    return None


def _stored_at(ledger: Ledger, chip: int) -> float:
    return float(
        ledger.value("SELECT stored_at FROM shards WHERE first_chip <= ? ORDER BY first_chip DESC LIMIT 1", chip)
    )


def next_task(ledger: Ledger) -> Task | None:
    rows = ledger.rows(
        "SELECT id, first_chip, last_chip, reason FROM tasks WHERE state = 'waiting' ORDER BY id LIMIT 1"
    )
    return Task(*rows[0]) if rows else None
