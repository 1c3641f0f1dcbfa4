"""The mean and spread of figures over the seeds."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

Record = dict[str, Any]


def mean_and_spread(runs: Sequence[Record]) -> Record:
    """The runs' own shape, with `NAME_std` beside each `NAME`: the sample deviation, or 0 for one seed."""
    summary: Record = {}
    for key, first in runs[0].items():
        values = [run[key] for run in runs]
        if isinstance(first, dict):
            summary[key] = mean_and_spread(values)
        else:
            summary[key], summary[f"{key}_std"] = _across(values, spread=False), _across(values, spread=True)
    return summary


def _across(values: Sequence[Any], spread: bool) -> Any:
    if None in values:
        return None
    if isinstance(values[0], list):
        return [_across(entries, spread) for entries in zip(*values, strict=True)]
    return (stdev(values) if len(values) > 1 else 0.0) if spread else fmean(values)
