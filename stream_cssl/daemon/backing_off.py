"""Which sources' file servers to leave alone for now."""

import time
from collections import Counter

_FAILURES_IN_A_ROW = 3
_SUSPECT_SECONDS = 300


class BackOff:
    def __init__(self) -> None:
        self._failures: Counter[str] = Counter()
        self._paused_until: dict[str, float] = {}
        self._suspect_until: dict[str, float] = {}

    def failed(self, source: str, retry_after: float) -> None:
        self._failures[source] += 1
        if retry_after:
            self._paused_until[source] = time.monotonic() + retry_after
        if self._failures[source] >= _FAILURES_IN_A_ROW:
            self._suspect_until[source] = time.monotonic() + _SUSPECT_SECONDS

    def succeeded(self, source: str) -> None:
        del self._failures[source]
        self._suspect_until.pop(source, None)

    def sources_to_pass_over(self) -> list[list[str]]:
        """Choices, best first. A server that asked for a pause gets it.

        One that keeps failing goes last, because each try can take minutes, which other sources' scenes would wait.
        """
        paused, suspect = (
            [name for name, until in times.items() if until > time.monotonic()]
            for times in (self._paused_until, self._suspect_until)
        )
        return [paused + suspect, paused] if suspect else [paused]
