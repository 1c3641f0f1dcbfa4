"""Closing tasks. Boundaries follow from the ledger's times, so it does not matter how late the scheduler looks."""

from dataclasses import dataclass

from stream_cssl.config.schema import ScheduleSettings
from stream_cssl.state.ledger import Ledger


@dataclass(frozen=True)
class Task:
    id: int
    first_chip: int
    last_chip: int
    reason: str

    @property
    def chips(self) -> int:
        return self.last_chip - self.first_chip + 1


def close_due_tasks(ledger: Ledger, settings: ScheduleSettings, now: float, *, idle: bool = False) -> list[Task]:
    """`idle` says that the feeds are drained for good, so a remainder of `min_chips` is due too."""
    closed: list[Task] = []
    with ledger.transaction():
        while True:
            previous = ledger.rows("SELECT id, last_chip FROM tasks ORDER BY id DESC LIMIT 1")
            number, first_chip = (previous[0]["id"] + 1, previous[0]["last_chip"] + 1) if previous else (1, 1)
            boundary = _boundary(ledger, settings, first_chip, now, idle)
            if boundary is None:
                return closed
            closed.append(Task(number, first_chip, *boundary))
            ledger.execute(
                "INSERT INTO tasks (id, first_chip, last_chip, reason, closed_at, state) "
                "VALUES (?, ?, ?, ?, ?, 'waiting')",
                number,
                first_chip,
                *boundary,
                now,
            )


def _boundary(
    ledger: Ledger, settings: ScheduleSettings, first_chip: int, now: float, idle: bool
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
        if idle:
            return newest, "idle"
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
