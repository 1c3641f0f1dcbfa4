"""Results as CSV. Every cell is a number or a name of ours."""

from stream_cssl.replay.report.writing import csv_text, flattened
from stream_cssl.replay.spread import Record
from stream_cssl.replay.voc.plan import STUDIES
from stream_cssl.replay.voc.results import summaries_in

_MIOU = ("old", "old_std", "new", "new_std", "all", "all_std")
_OTHERS = ("old_as_background", "old_as_new", "train_seconds")


def summary_csv(results: Record) -> str:
    rows = (
        (name, *(means["miou"][key] for key in _MIOU), *(means[key] for key in _OTHERS))
        for name, means in results["methods"].items()
    )
    return csv_text(("method", *(f"miou_{key}" for key in _MIOU), *_OTHERS), rows)


def metrics_csv(results: Record) -> str:
    rows = (
        (study, ".".join(path), seed, metric, places[0] if places else None, value)
        for study in ("methods", *STUDIES)
        for path, summary in summaries_in(results[study], ())
        for seed, run in summary["by_seed"].items()
        for metric, places, value in flattened(run)
    )
    return csv_text(("study", "name", "seed", "metric", "index", "value"), rows)
