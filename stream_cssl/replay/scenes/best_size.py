"""The starting weights at the input size that suits them best, which is the baseline that costs no training."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from stream_cssl.errors import UserError
from stream_cssl.evaluation.neighbours import Labelled, knn_accuracy
from stream_cssl.learning.batches import as_float
from stream_cssl.learning.devices import place
from stream_cssl.learning.encoder import Encoder
from stream_cssl.registry.starting_weights import starting_backbone
from stream_cssl.replay.images import decode, survey
from stream_cssl.replay.scenes.experiment import Experiment
from stream_cssl.replay.scenes.scoring import embedding_batch
from stream_cssl.replay.scenes.settings import BenchmarkSettings
from stream_cssl.replay.scenes.splits import Split
from stream_cssl.replay.spread import Record

_IMAGES_TO_CHOOSE_ON = 1000  # of each part


def sizes_tried(settings: BenchmarkSettings) -> list[int]:
    return sorted({settings.input_size, *settings.evaluation.frozen_sizes})


def expected_images(settings: BenchmarkSettings, split: Split) -> float:
    """The work, in images of the input size, if the middle size wins."""
    costs = [(size / settings.input_size) ** 2 for size in sizes_tried(settings)]
    choosing = sum(len(_sample(split.rows[part])) for part in ("train", "validation"))
    scoring = sum(len(split.rows[part]) for part in ("train", settings.evaluation.score_on))
    return choosing * sum(costs) + scoring * costs[len(costs) // 2]


def frozen_at_best_size(experiment: Experiment, seed: int, advance: Callable[[float], None]) -> Record:
    """Validation images choose the size. Images come from their files, since the cache may hold less detail."""
    settings, split, bands = experiment.settings, experiment.split, experiment.image_format.bands
    statistics = experiment.start(seed)[1].normalisation
    stored_side = survey(split.files, max(sizes_tried(settings)), bands, ()).side

    def accuracy(size: int, bank: Tensor, queries: Tensor) -> float:
        backbone = starting_backbone(settings.encoder, bands, size, seed)
        encoder = place(Encoder(backbone, statistics.mean, statistics.std, size), experiment.device)
        wanted = replace(experiment.image_format, side=min(stored_side, size))

        def embedded(rows: Tensor) -> Labelled:
            embeddings = []
            with torch.no_grad(), ThreadPoolExecutor(torch.get_num_threads()) as pool:
                for batch in rows.split(embedding_batch(size, experiment.device)):
                    images = torch.stack(list(pool.map(lambda row: decode(split.files[row], wanted), batch.tolist())))
                    embeddings.append(encoder(as_float(images.to(experiment.device))).cpu())
                    advance(len(batch) * (size / settings.input_size) ** 2)
            return Labelled(torch.cat(embeddings), split.labels[rows])

        return knn_accuracy(embedded(bank), embedded(queries), settings.evaluation.neighbours)

    tried = {}
    for size in sizes_tried(settings):
        with suppress(UserError):  # a backbone need not take every size
            tried[size] = accuracy(size, _sample(split.rows["train"]), _sample(split.rows["validation"]))
    best = max(tried, key=tried.__getitem__, default=settings.input_size)
    return {
        "input_size": best,
        "accuracy": accuracy(best, split.rows["train"], split.rows[settings.evaluation.score_on]),
        "validation": {str(size): value for size, value in tried.items()},
    }


def _sample(rows: Tensor) -> Tensor:
    return rows[:: -(-len(rows) // _IMAGES_TO_CHOOSE_ON)]
