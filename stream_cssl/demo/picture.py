"""A picture of each task's chips above its training curves."""

import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from stream_cssl.buffer.view import Buffer
from stream_cssl.pictures import pictures_of
from stream_cssl.state.directory import StateDirectory

_ROWS, _COLUMNS = 4, 7
_TERMS = {
    "ssl": ("Barlow Twins", "#1f6fb2"),
    "common": ("distillation, common", "#d9730d"),
    "specific": ("distillation, specific", "#2e8b57"),
}


def draw(state: StateDirectory, path: Path) -> None:
    buffer = Buffer(state)
    with state.ledger() as ledger:
        tasks = ledger.rows("SELECT * FROM tasks JOIN versions ON task = id ORDER BY id")
        curves = [ledger.rows("SELECT * FROM curves WHERE task = ? ORDER BY step", task["id"]) for task in tasks]
    figure = Figure(figsize=(4 * len(tasks), 6), layout="constrained")
    figure.suptitle("stream-cssl demo: generated scenes, not real imagery", fontweight="bold")
    sheets, plots = figure.subplots(2, len(tasks), squeeze=False, sharey="row")
    for task, curve, sheet, plot in zip(tasks, curves, sheets, plots, strict=True):
        picks = np.linspace(task["first_chip"] - 1, task["last_chip"] - 1, _ROWS * _COLUMNS).astype(int)
        chips = pictures_of(np.stack([buffer[index] for index in picks]), buffer.bands, buffer.units)
        chips = np.pad(chips, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=255)
        side = chips.shape[1]
        mosaic = chips.reshape(_ROWS, _COLUMNS, side, side, 3).swapaxes(1, 2)
        sheet.imshow(mosaic.reshape(_ROWS * side, _COLUMNS * side, 3))
        sheet.set_title(f"Task {task['id']} → {task['name']}")
        sheet.axis("off")

        losses = [json.loads(point["losses"]) for point in curve]
        for term in losses[0]:
            label, colour = _TERMS[term]
            plot.plot([point["step"] for point in curve], [at[term] for at in losses], label=label, color=colour)
        plot.set_xlabel("step")
        plot.spines[["top", "right"]].set_visible(False)
        plot.legend(frameon=False)
    plots[0].set_ylabel("loss")
    figure.savefig(path, dpi=110)
