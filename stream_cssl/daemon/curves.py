"""Recording a task's progress and losses in the ledger, where the other roles see them."""

import json
import logging
import time
from statistics import fmean

from stream_cssl.learning.update import Update
from stream_cssl.state.ledger import Ledger
from stream_cssl.state.wording import losses_text

logger = logging.getLogger(__name__)

_POINTS_PER_TASK = 100
_LOG_EVERY_SECONDS = 30
_PROGRESS_EVERY_SECONDS = 1


class CurveRecorder:
    def __init__(self, ledger: Ledger, task: int, update: Update) -> None:
        self._ledger, self._task, self._update = ledger, task, update
        self._stride = -(-update.steps // _POINTS_PER_TASK)
        self._since_last_point: list[dict[str, float] | None] = []
        self._last_point_at = self._logged_at = time.monotonic()
        with ledger.transaction():
            ledger.execute("DELETE FROM curves WHERE task = ? AND step > ?", task, update.steps_taken)
            self._write_progress()

    def add(self, losses: dict[str, float] | None) -> None:
        self._since_last_point.append(losses)
        if self._update.steps_taken % self._stride == 0 or self._update.done:
            self.flush()
        elif time.monotonic() - self._progress_at >= _PROGRESS_EVERY_SECONDS:
            self._write_progress()

    def flush(self) -> None:
        ledger, update, now = self._ledger, self._update, time.monotonic()
        finite = [losses for losses in self._since_last_point if losses]
        means = {term: fmean(losses[term] for losses in finite) for term in (finite[0] if finite else ())}
        with ledger.transaction():
            if means:
                ledger.execute("INSERT INTO curves VALUES (?, ?, ?)", self._task, update.steps_taken, json.dumps(means))
            ledger.count("training_steps", len(finite), "applied")
            ledger.count("training_steps", len(self._since_last_point) - len(finite), "not_finite")
            ledger.count("training_chips", len(self._since_last_point) * update.batch_size)
            ledger.count("training_seconds", now - self._last_point_at)
            self._write_progress()
        if now - self._logged_at >= _LOG_EVERY_SECONDS:
            logger.info("task %d: step %d of %d, %s", self._task, update.steps_taken, update.steps, losses_text(means))
            self._logged_at = now
        self._since_last_point, self._last_point_at = [], now

    def final_losses(self) -> dict[str, float]:
        last = self._ledger.value("SELECT losses FROM curves WHERE task = ? ORDER BY step DESC LIMIT 1", self._task)
        return dict(json.loads(last or "{}"))

    def _write_progress(self) -> None:
        update, self._progress_at = self._update, time.monotonic()
        self._ledger.execute(
            "UPDATE tasks SET step = ?, steps = ? WHERE id = ?", update.steps_taken, update.steps, self._task
        )
