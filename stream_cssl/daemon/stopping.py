"""Stopping on a signal, and not outliving a parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Stopped(BaseException):
    """Raised in the main thread on SIGTERM or Ctrl-C. Every write is safe to interrupt."""


class StopSignal:
    def __init__(self) -> None:
        self.requested = False
        self._postponed = False

    def listen(self, *signals: signal.Signals) -> None:
        for number in signals:
            signal.signal(number, self._handle)

    def _handle(self, *_: object) -> None:
        first, self.requested = not self.requested, True
        if first and not self._postponed:
            raise Stopped

    def check(self) -> None:
        """For loops, in case a library swallowed the exception."""
        if self.requested:
            raise Stopped

    @contextmanager
    def postponed(self) -> Iterator[None]:
        """Inside, the caller watches `requested` and leaves at a moment of its own choosing."""
        self._postponed = True
        try:
            yield
        finally:
            self._postponed = False
        self.check()


def die_with_parent(by: signal.Signals) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os.kill(os.getpid(), by)

    threading.Thread(target=watch, daemon=True).start()
