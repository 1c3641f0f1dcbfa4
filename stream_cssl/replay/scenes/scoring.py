"""One encoder's row of each accuracy matrix."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor

from stream_cssl.evaluation.neighbours import Labelled, knn_accuracy
from stream_cssl.evaluation.probe import probe_accuracy
from stream_cssl.learning.batches import as_float
from stream_cssl.learning.devices import place
from stream_cssl.learning.encoder import Encoder
from stream_cssl.replay.scenes.experiment import Experiment
from stream_cssl.replay.scenes.settings import BenchmarkSettings

SCENARIOS = ("task_incremental", "class_incremental")
_MAP_POINTS = 600
_PIXELS_AT_ONCE = {"cpu": 128 * 64**2, "cuda": 256 * 224**2}


@dataclass(frozen=True)
class Scores:
    rows: dict[str, dict[str, list[float]]]  # by part, then scenario
    linear_probe: float | None
    sample: dict[str, Tensor]  # for the map of the embeddings


def embedded_parts(settings: BenchmarkSettings) -> tuple[str, ...]:
    return tuple(dict.fromkeys(["train", "validation", settings.evaluation.score_on]))


def embedding_batch(input_size: int, device: torch.device) -> int:
    return max(_PIXELS_AT_ONCE[device.type] // input_size**2, 1)


def score(encoder: Encoder, experiment: Experiment, seed: int, final: bool, advance: Callable[[int], None]) -> Scores:
    split, evaluation, device = experiment.split, experiment.settings.evaluation, experiment.device
    encoder = place(deepcopy(encoder), device)
    parts = {}
    for part in embedded_parts(experiment.settings):
        embeddings = []
        for rows in split.rows[part].split(embedding_batch(encoder.input_size, device)):
            with torch.no_grad():
                embeddings.append(encoder(as_float(experiment.images(rows).to(device))).cpu())
            advance(len(rows))
        parts[part] = Labelled(torch.cat(embeddings), split.labels[split.rows[part]])

    bank, tasks = parts.pop("train"), split.task_classes(seed)
    # In the class-incremental matrix, column j is tasks 1 to j together.
    columns = dict(zip(SCENARIOS, (tasks, [torch.cat(tasks[: j + 1]) for j in range(len(tasks))]), strict=True))
    accuracies = {
        part: {
            scenario: [knn_accuracy(bank.of_classes(c), queries.of_classes(c), evaluation.neighbours) for c in classes]
            for scenario, classes in columns.items()
        }
        for part, queries in parts.items()
    }
    queries = parts[evaluation.score_on]
    stride = -(-len(queries.labels) // _MAP_POINTS)
    sample = {"embeddings": queries.embeddings[::stride], "labels": queries.labels[::stride]}
    return Scores(accuracies, probe_accuracy(bank, parts["validation"], queries, device) if final else None, sample)
