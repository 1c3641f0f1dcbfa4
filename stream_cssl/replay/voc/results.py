"""From the stages' records to metrics, with their mean and spread over the seeds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from stream_cssl.evaluation.overlap import iou_by_class, mean_of_known, recall_by_class, share_predicted_as
from stream_cssl.replay.spread import Record, mean_and_spread
from stream_cssl.replay.voc.plan import STUDIES, Cell, Stage
from stream_cssl.segmentation.protocol import POOLED

Groups = dict[str, float | None]


def class_scores(stage: Stage, confusion: Tensor, old: int) -> tuple[str, Groups]:
    """The measure's name, and its mean over the `old` outputs of step 0, over the later ones, and over all."""
    if stage.network == POOLED:
        name, values, old = "accuracy", recall_by_class(confusion), old - 1
    else:
        name, values = "miou", iou_by_class(confusion)
    return name, {"old": mean_of_known(values[:old]), "new": mean_of_known(values[old:]), "all": mean_of_known(values)}


def summarise(
    cells: Sequence[Cell], scores: Mapping[Stage, Record], layers: Mapping[Stage, Record], old: int
) -> Record:
    by_path: dict[tuple[str, ...], list[Stage]] = defaultdict(list)
    for cell in cells:
        by_path[cell.path].append(cell.stage)
    results: Record = {study: {} for study in ("methods", *STUDIES)}
    for path, stages in by_path.items():
        if path[0] == "layers":
            runs = {s.seed: {key: layers[s][key] for key in ("stitching", "cka")} for s in stages}
            common = {key: layers[stages[0]][key] for key in ("names", "encoder_layers")}
        else:
            runs = {stage.seed: _metrics(stage, scores, old) for stage in stages}
            confusion = torch.tensor([scores[stage]["confusion"] for stage in stages]).sum(0)
            common = {"loss": stages[0].loss, "confusion": confusion.tolist()}
        branch = results
        for name in path[:-1]:
            branch = branch.setdefault(name, {})
        branch[path[-1]] = mean_and_spread(list(runs.values())) | common | {"by_seed": runs}
    return results


def _metrics(stage: Stage, scores: Mapping[Stage, Record], old: int) -> Record:
    confusions = [torch.tensor(scores[s]["confusion"]) for s in stage.chain]
    names, by_step = zip(*(class_scores(stage, confusion, old) for confusion in confusions), strict=True)
    metrics: Record = {names[0]: by_step[-1], "train_seconds": sum(scores[s]["seconds"] for s in stage.chain)}
    if stage.network == POOLED:
        return metrics
    metrics |= {"iou": iou_by_class(confusions[-1]), "bias": scores[stage]["bias"], **_mistakes(confusions[-1], old)}
    if stage.retrained:
        metrics["miou_before"] = by_step[-2]
    elif stage.parent:
        metrics["step0"] = {"miou": by_step[0]["old"], **_mistakes(confusions[0], old)}
        metrics["miou_by_step"] = [figures["all"] for figures in by_step]
    return metrics


def _mistakes(confusion: Tensor, old: int) -> Groups:
    return {
        "old_as_background": share_predicted_as(confusion, slice(1, old), slice(0, 1)),
        "old_as_new": share_predicted_as(confusion, slice(1, old), slice(old, None)),
    }


def summaries_in(branch: Record, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Record]]:
    if "by_seed" in branch:
        yield path, branch
    else:
        for name, twig in branch.items():
            yield from summaries_in(twig, (*path, name))
