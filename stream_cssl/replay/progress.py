"""A bar on a terminal, and a line now and then anywhere else."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from stream_cssl.replay.timing import duration_text

_LINE_EVERY_SECONDS = 30


class Reporter:
    """Work is counted in estimated seconds, so the share done is a share of the time."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = BarColumn(24), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
        self._progress = Progress(*columns, console=self._console, transient=True)
        self._bar = self._progress.add_task("")
        self._total = self._done = 0.0
        self._began = self._said_at = time.monotonic()

    def say(self, text: str) -> None:
        self._console.print(text)
        self._said_at = time.monotonic()

    @contextmanager
    def following(self, total: float, device: str, work: str, notices: Iterable[str]) -> Iterator[None]:
        self.say(
            f"Estimated time: {duration_text(total)} on the {'GPU' if device == 'cuda' else 'CPU'}, for {work}. "
            "After a stop, the same command resumes."
        )
        for notice in notices:
            self.say(notice)
        self._total, self._began = total, time.monotonic()
        if self._console.is_terminal:
            with self._progress:
                yield
        else:
            yield

    def advance(self, seconds: float, doing: str) -> None:
        self._done += seconds
        self._progress.update(self._bar, completed=self._done, total=self._total, description=f"{self.left}; {doing}")
        if not self._console.is_terminal and time.monotonic() - self._said_at >= _LINE_EVERY_SECONDS:
            self.say(f"{doing}; {self.left}")

    @property
    def left(self) -> str:
        # The estimate counts for half a minute of evidence, so that a slow start does not throw it.
        slowness = (time.monotonic() - self._began + 30) / (self._done + 30)
        return f"about {duration_text(max(self._total - self._done, 0) * slowness)} left"
