"""What each part of the recipe adds: kNN accuracy over all classes, with `replay-benchmark`'s data, tasks and update.

python -m benchmarks.recipe eurosat EuroSAT [--seeds 3] [--recipe paper] [KEY=VALUE ...]

It scores only after the last task, and all readouts share one pass over the images, so it is the quicker way to tune.
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor

from benchmarks.experiments import argument_parser, load_experiment
from stream_cssl.evaluation.neighbours import Labelled, knn_accuracy
from stream_cssl.learning.batches import as_float
from stream_cssl.learning.devices import place
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.model import Model
from stream_cssl.learning.readout import Readout, pooled_stages
from stream_cssl.learning.update import Update
from stream_cssl.replay.scenes.experiment import Experiment
from stream_cssl.replay.scenes.plan import Stage
from stream_cssl.replay.scenes.presets import resolve_settings
from stream_cssl.replay.scenes.scoring import embedding_batch
from stream_cssl.replay.scenes.stream import TaskStream


def figures(experiment: Experiment, seed: int, untrained: bool) -> Iterator[tuple[str, float]]:
    settings = experiment.settings
    recipe = replace(settings.train, seed=seed, readout=False)  # which training never reads
    stream = TaskStream(experiment.split.task_rows(seed), settings.buffer, seed)

    def update(start: Encoder | Model, task: int) -> Update:
        chips, memory = map(experiment.images, stream.rows(Stage(recipe, task)))
        pretrained = settings.encoder.weights is not None
        return Update(start, chips, memory, recipe, pretrained=pretrained, device=experiment.device, task=task)

    first = experiment.start(seed)[0]
    if untrained:
        yield from accuracies("frozen", first, update(first, settings.data.tasks), experiment)
    model: Encoder | Model = first
    began = time.perf_counter()
    for task in range(1, settings.data.tasks + 1):
        training = update(model, task)
        while not training.done:
            training.step()
        model = training.finish()
    yield "seconds of training, without readouts", time.perf_counter() - began
    assert isinstance(model, Model)
    yield from accuracies("trained", model.encoder, update(model, settings.data.tasks), experiment)


def accuracies(name: str, encoder: Encoder, last: Update, experiment: Experiment) -> Iterator[tuple[str, float]]:
    stages, first, second = last.view_features() if experiment.settings.train.readout else ([], [], [])
    split, evaluation = experiment.split, experiment.settings.evaluation
    rows = split.rows["train"], split.rows[evaluation.score_on]
    encoder = place(deepcopy(encoder), experiment.device)

    @torch.no_grad()
    def pooled(batch: Tensor) -> list[Tensor]:
        images = encoder.resize(encoder.normalise(as_float(experiment.images(batch).to(experiment.device))))
        return pooled_stages(encoder.backbone, images.contiguous(memory_format=torch.channels_last), stages)

    batches = torch.cat(rows).split(embedding_batch(encoder.input_size, experiment.device))
    features = [torch.cat(stage).cpu() for stage in zip(*map(pooled, batches), strict=True)]
    embeddings = {name: features[-1]}
    if first:
        embeddings |= {
            f"{name}, readout of the last stage": Readout.fitted([], first[-1:], second[-1:])(features[-1:]),
            f"{name}, readout without views": Readout.fitted(stages, first, first)(features),
            f"{name}, readout": Readout.fitted(stages, first, second)(features),
        }
    for variant, values in embeddings.items():
        bank, queries = map(Labelled, values.split(list(map(len, rows))), (split.labels[part] for part in rows))
        yield variant, knn_accuracy(bank, queries, evaluation.neighbours)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--recipe", choices=["default", "paper"], default="default")
    parser.add_argument("--no-frozen", action="store_true")
    arguments = parser.parse_intermixed_args()

    settings = resolve_settings("cpu", arguments.recipe, arguments.overrides)
    experiment = load_experiment(arguments, settings)
    by_name = defaultdict(list)
    for seed in range(settings.train.seed, settings.train.seed + arguments.seeds):
        for name, value in figures(experiment, seed, not arguments.no_frozen):
            by_name[name].append(value)
    for name, values in by_name.items():
        spread = f" +- {statistics.stdev(values):.1f}" if len(values) > 1 else ""
        print(f"{name}: {statistics.fmean(values):.1f}{spread} {[round(value, 1) for value in values]}")


if __name__ == "__main__":
    main()
