"""A few images with their true and predicted masks, from the first seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from stream_cssl.replay.spread import Record
from stream_cssl.replay.voc.experiment import Experiment
from stream_cssl.replay.voc.plan import Cell, Stage
from stream_cssl.replay.workspace import Workspace
from stream_cssl_connectors.sensors import common_name


@dataclass(frozen=True)
class Gallery:
    images: Tensor  # (image, y, x, colour), 0 to 1
    by_method: dict[str, Tensor]  # columns of masks, by title
    by_layer: dict[str, Tensor]


def collect_gallery(
    cells: Sequence[Cell],
    layers: Mapping[Stage, Record],
    experiment: Experiment,
    workspace: Workspace,
    bands: Sequence[str],
) -> Gallery:
    stages = {cell.path: cell.stage for cell in cells if cell.stage.seed == cells[0].stage.seed}
    images, truth = (part.cpu() for part in experiment.scored(cells[0].stage).only(experiment.sample_rows).view())

    def masks(stage: Stage, name: str = "masks") -> Tensor | None:
        return (workspace.read_tensors(f"{stage.key}/{name}") or {}).get("masks")

    main = {path[1]: stage for path, stage in stages.items() if path[0] == "methods"}
    first = next(({"step 0": stage.chain[0]} for stage in main.values() if stage.parent), {})
    by_method = {"truth": truth} | {name: masks(stage) for name, stage in (first | main).items()}

    # The paper's Figure 5 follows MAS in the disjoint setting.
    compared = [path for path in stages if path[0] == "layers"]
    path = ("layers", "disjoint", "mas") if ("layers", "disjoint", "mas") in compared else next(iter(compared), None)
    by_layer: dict[str, Tensor | None] = {}
    if path and (stitched := masks(stages[path], "stitched")) is not None:
        kept = torch.tensor([100, *(value or 0 for value in layers[stages[path]]["stitching"])])
        worst = int(kept.diff().argmin())
        by_layer = {"truth": truth, "step 0": stitched[0]}
        by_layer |= {f"stitched at layer {at}": stitched[at + 1] for at in (worst - 1, worst) if at >= 0}
        by_layer[f"{path[2]}, {path[1]}"] = masks(stages[path])
        if unbiased := stages.get(("layers", "disjoint", "mas+unce")):
            by_layer["mas+unce"] = masks(unbiased)
    shown = [{name: mask for name, mask in columns.items() if mask is not None} for columns in (by_method, by_layer)]
    return Gallery(_true_colour(images, bands), *shown)


def _true_colour(images: Tensor, bands: Sequence[str]) -> Tensor:
    names = [common_name(band) for band in bands]
    shown = [
        names.index(name) if name in names else at % len(names) for at, name in enumerate(("red", "green", "blue"))
    ]
    colours = images[:, shown].permute(0, 2, 3, 1)
    low, high = colours.flatten().quantile(torch.tensor([0.01, 0.99]))
    return torch.clamp((colours - low) / (high - low + 1e-12), 0, 1)
