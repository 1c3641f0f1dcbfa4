"""Results as CSV. Every cell is a number or a name of ours."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from typing import Any

from stream_cssl.replay.results import Record

_SUMMARY = ("accuracy", "accuracy_std", "linear_probe", "linear_probe_std", "train_seconds")


def summary_csv(results: Record) -> str:
    named = results["methods"] | results["controls"]
    return _csv(("method", *_SUMMARY), ((name, *(means[key] for key in _SUMMARY)) for name, means in named.items()))


def metrics_csv(results: Record) -> str:
    rows = (
        (group, name, seed, *row)
        for group in ("methods", "sweep", "controls")
        for name, summary in results[group].items()
        for seed, run in summary["by_seed"].items()
        for row in _flatten(run)
    )
    return _csv(("study", "name", "seed", "metric", "after_task", "on_task", "value"), rows)


def _flatten(value: Any, metric: str = "", tasks: tuple[int, ...] = ()) -> Iterator[tuple[object, ...]]:
    if isinstance(value, dict):
        for key, entry in value.items():
            yield from _flatten(entry, f"{metric}.{key}".lstrip("."))
    elif isinstance(value, list):
        for task, entry in enumerate(value, start=1):
            yield from _flatten(entry, metric, (*tasks, task))
    elif value is not None:
        yield (metric, *(*tasks, None, None)[:2], value)


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = StringIO()
    csv.writer(text).writerows(
        [header, *([round(cell, 4) if isinstance(cell, float) else cell for cell in row] for row in rows)]
    )
    return text.getvalue()
