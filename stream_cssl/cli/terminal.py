"""Logs and progress bars on a terminal, plain logs elsewhere."""

import logging
import math
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.logging import RichHandler
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)

from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.summary import Summary, summarise
from stream_cssl.state.wording import losses_text

_REFRESH_SECONDS, _LINE_EVERY_SECONDS = 0.5, 30


def start_logging() -> Console | None:
    """Returns the terminal, if there is one."""
    logger = logging.getLogger("stream_cssl")
    logger.setLevel(logging.INFO)
    if sys.stderr.isatty():
        console = Console(stderr=True)
        logger.addHandler(RichHandler(console=console, show_path=False, log_time_format="%X"))
        return console
    formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logger.addHandler(handler)
    return None


@contextmanager
def counting(what: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes how many are done, and of how many."""
    console, said_at = start_logging(), -math.inf
    with Progress(*_columns(), console=console, transient=True, disable=console is None) as progress:
        bar = progress.add_task(what, total=None)

        def report(done: int, total: int) -> None:
            nonlocal said_at
            progress.update(bar, completed=done, total=total)
            if console is None and time.monotonic() - said_at >= _LINE_EVERY_SECONDS:
                said_at = time.monotonic()
                logging.getLogger(__name__).info("%d of %d %s", done, total, what)

        yield report


def _columns() -> list[ProgressColumn]:
    return [TextColumn("{task.description}"), BarColumn(24), MofNCompleteColumn(), TimeRemainingColumn()]


@contextmanager
def reporting(state: StateDirectory) -> Iterator[None]:
    if (console := start_logging()) is None:
        yield
        return
    progress = Progress(
        *_columns(), TextColumn("{task.fields[note]}"), console=console, transient=True, auto_refresh=False
    )
    bars = [progress.add_task("", visible=False, note="") for _ in range(2)]
    finished = threading.Event()

    def follow() -> None:
        while not finished.wait(_REFRESH_SECONDS):
            with suppress(sqlite3.Error), state.ledger() as ledger:
                _draw(progress, bars, summarise(ledger))

    follower = threading.Thread(target=follow, daemon=True)
    with progress:
        follower.start()
        try:
            yield
        finally:
            finished.set()
            follower.join()


def _draw(progress: Progress, bars: list[TaskID], now: Summary) -> None:
    read = now.scenes + now.quarantined
    total, note = read + now.pending_scenes, f"{now.chips:,} chips"
    progress.update(bars[0], description="scenes", completed=read, total=total, note=note, visible=True)
    task = next((task for task in now.recent_tasks if task["state"] == "waiting" and task["steps"]), None)
    if task is None:
        progress.update(bars[1], visible=False)
    else:
        name, note = f"task {task['id']}", losses_text(task["losses"])
        if progress.tasks[1].description != name:
            progress.reset(bars[1], completed=task["step"], description=name, note=note)
        progress.update(bars[1], completed=task["step"], total=task["steps"], note=note, visible=True)
    progress.refresh()
