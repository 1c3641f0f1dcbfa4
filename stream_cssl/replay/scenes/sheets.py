"""Results as CSV. Every cell is a number or a name of ours."""

from stream_cssl.replay.report.writing import csv_text, flattened
from stream_cssl.replay.spread import Record

_SUMMARY = ("accuracy", "accuracy_std", "linear_probe", "linear_probe_std", "train_seconds")


def summary_csv(results: Record) -> str:
    named = results["methods"] | results["controls"]
    return csv_text(("method", *_SUMMARY), ((name, *(means[key] for key in _SUMMARY)) for name, means in named.items()))


def metrics_csv(results: Record) -> str:
    rows = (
        (group, name, seed, metric, *[*(at + 1 for at in places), None, None][:2], value)
        for group in ("methods", "sweep", "controls")
        for name, summary in results[group].items()
        for seed, run in summary["by_seed"].items()
        for metric, places, value in flattened(run)
    )
    return csv_text(("study", "name", "seed", "metric", "after_task", "on_task", "value"), rows)
