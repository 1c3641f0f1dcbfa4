"""From the stages' records to metrics, with their mean and spread over the seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

from stream_cssl.evaluation.continual import average_accuracy, forgetting, intransigence
from stream_cssl.replay.scenes.plan import Chain
from stream_cssl.replay.scenes.scoring import SCENARIOS
from stream_cssl.replay.scenes.settings import BenchmarkSettings
from stream_cssl.replay.spread import Record, mean_and_spread


def summarise(records: Mapping[Chain, Sequence[Record]], settings: BenchmarkSettings) -> Record:
    """`methods`, `sweep` and `controls`, each by name."""
    joint = {chain.seed: stages for chain, stages in records.items() if chain.name == "joint"}
    runs: dict[str, dict[str, dict[int, Record]]] = {"methods": {}, "sweep": {}, "controls": {}}
    for chain, stages in records.items():
        if chain.group == "sweep":
            run = {"average_accuracy": average_accuracy(_matrix(stages, "validation", "class_incremental"))[-1]}
        else:
            run = _metrics(stages, joint.get(chain.seed), settings.evaluation.score_on)
        runs[chain.group].setdefault(chain.name, {})[chain.seed] = run

    summary = {
        group: {name: mean_and_spread(list(by_seed.values())) | {"by_seed": by_seed} for name, by_seed in named.items()}
        for group, named in runs.items()
    }
    # Seeds differ in their class order, so differences within a seed are much steadier than the figures themselves.
    if decoupled := runs["methods"].get("decoupled"):
        for group in ("methods", "controls"):
            for name, by_seed in runs[group].items():
                differences = [_minus(_final(run), _final(decoupled[seed])) for seed, run in by_seed.items()]
                summary[group][name]["minus_decoupled"] = mean_and_spread(differences)
    return summary


def summarise_best_size(by_seed: Mapping[int, Record]) -> Record:
    sizes = sorted({record["input_size"] for record in by_seed.values()})
    accuracy = mean_and_spread([{"accuracy": record["accuracy"]} for record in by_seed.values()])
    return accuracy | {"input_sizes": sizes, "by_seed": dict(by_seed)}


def _matrix(stages: Sequence[Record], part: str, scenario: str) -> list[list[float]]:
    return [stage["rows"][part][scenario] for stage in stages]


def _metrics(stages: Sequence[Record], joint: Sequence[Record] | None, part: str) -> Record:
    nested = _matrix(stages, part, "class_incremental")
    metrics: Record = {
        "accuracy": nested[-1][-1],
        "linear_probe": stages[-1]["linear_probe"],
        "train_seconds": sum(stage["seconds"] for stage in stages),
        "accuracy_all_classes": [row[-1] for row in nested],
        "accuracy_seen_classes": [row[task] for task, row in enumerate(nested)],
    }
    for scenario in SCENARIOS:
        matrix = _matrix(stages, part, scenario)
        metrics[scenario] = {
            "matrix": matrix,
            "average_accuracy": average_accuracy(matrix),
            "forgetting": forgetting(matrix),
            "intransigence": intransigence(matrix, _matrix(joint, part, scenario)) if joint else [None] * len(matrix),
        }
    return metrics


def _final(run: Record) -> Record:
    last = {s: {name: values[-1] for name, values in run[s].items() if name != "matrix"} for s in SCENARIOS}
    return {"accuracy": run["accuracy"], "linear_probe": run["linear_probe"], **last}


def _minus(first: Any, second: Any) -> Any:
    if isinstance(first, dict):
        return {key: _minus(first[key], second[key]) for key in first}
    return None if first is None else first - second
