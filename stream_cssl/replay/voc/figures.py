"""The report's figures."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from stream_cssl.replay.report.writing import figure_text
from stream_cssl.replay.spread import Record
from stream_cssl.segmentation.protocol import VOID

_COLOURS = {
    "finetune": "#e69f00",
    "ewc": "#cc79a7",
    "mas": "#d55e00",
    "mas+unce": "#8c3d00",
    "lwf": "#009e73",
    "replay": "#56b4e9",
    "mib": "#0072b2",
    "offline": "#000000",
}
_MOST_NAMED_CLASSES = 30
_MOST_CLASSES_IN_A_LEGEND = 48

Panels = Mapping[str, Record]  # a panel's title, and the summaries in it by name


def confusions(rows: Panels, old: int) -> Figure:
    """A panel a summary. Each line of a matrix sums to 100."""
    columns = list(dict.fromkeys(name for named in rows.values() for name in named))
    figure = Figure((max(1.75 * len(columns), 3) + 1.2, 1.8 * len(rows) + 0.9), layout="constrained")
    grid = figure.subplots(len(rows), len(columns), squeeze=False, sharex=True, sharey=True)
    for line, (title, named) in zip(grid, rows.items(), strict=True):
        line[0].set_ylabel(title)
        for axes, name in zip(line, columns, strict=True):
            axes.set_visible(name in named or axes is line[0])
            if name in named:
                counts = np.array(named[name]["confusion"])
                image = axes.imshow(100 * counts / counts.sum(1, keepdims=True).clip(1), "Blues", vmin=0, vmax=100)
                axes.set_title(name, size=10)
                for divide in (axes.axhline, axes.axvline):
                    divide(old - 0.5, color="#d55e00", linewidth=0.6)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5]))
    figure.supxlabel("Predicted class", size=10)
    figure.supylabel("True class", size=10)
    figure.colorbar(image, ax=grid, label="% of the true class", shrink=0.8, pad=0.01, aspect=12 * len(rows))
    return figure


def by_layer(panels: Panels) -> Figure:
    figure = Figure((max(4 * len(panels), 7), 6), layout="constrained")
    grid = figure.subplots(2, len(panels), squeeze=False, sharex="col", sharey="row")
    for column, (title, named) in zip(grid.T, panels.items(), strict=True):
        for axes, key in zip(column, ("stitching", "cka"), strict=True):
            _lines(axes, named, key)
            axes.axvspan(-0.5, next(iter(named.values()))["encoder_layers"] - 0.5, color="#eeeeee", zorder=0)
        column[0].set_title(title)
        column[1].set_xlabel("Layer")
    grid[0, 0].set(ylabel="Stitched mIoU, % of step 0's", ylim=(0, None))
    grid[1, 0].set(ylabel="CKA with step 0", ylim=(0, 1.04))
    return _with_legend(figure)


def biases(panels: Panels, classes: Sequence[str], old: int) -> Figure:
    figure = Figure((max(4 * len(panels), 7), 4.2), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False, sharey=True)[0]
    for axes, (title, named) in zip(row, panels.items(), strict=True):
        _lines(axes, named, "bias")
        axes.axvspan(old - 0.5, len(classes) - 0.5, color="#eeeeee", zorder=0)
        axes.set_title(title)
        if len(classes) <= _MOST_NAMED_CLASSES:
            axes.set_xticks(range(len(classes)), [figure_text(name, 16) for name in classes], rotation=90, size=8)
    row[0].set_ylabel("Bias")
    return _with_legend(figure)


def by_step(methods: Record) -> Figure:
    figure = Figure((7, 3.8), layout="constrained")
    _lines(figure.add_subplot(xlabel="After step", ylabel="mIoU over the classes so far"), methods, "miou_by_step")
    return _with_legend(figure)


def mask_sheet(images: Tensor, columns: Mapping[str, Tensor], classes: Sequence[str]) -> Figure:
    paired = colormaps["tab20"](np.arange(VOID) % 20)[:, :3]
    palette = np.vstack(
        [[0.1, 0.1, 0.1], paired[:-1] * (1 - 0.3 * (np.arange(VOID - 1)[:, None] // 20 % 3)), [1, 1, 1]]
    )
    present = [c for c in np.unique(np.concatenate([m.numpy().ravel() for m in columns.values()])) if c != VOID]
    present = present[:_MOST_CLASSES_IN_A_LEGEND]
    height = 1.25 * len(images) + 0.3 + 0.25 * -(-len(present) // 6)
    figure = Figure((max(1.25 * (len(columns) + 1), 9), height), layout="constrained")
    pictures = {"image": images.numpy()} | {title: palette[masks.numpy()] for title, masks in columns.items()}
    grid = figure.subplots(len(images), len(pictures), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for column, (title, shown) in zip(grid.T, pictures.items(), strict=True):
        column[0].set_title(title, size=8)
        for axes, picture in zip(column, shown, strict=True):
            axes.imshow(picture, interpolation="antialiased")
    handles = [Patch(color=tuple(palette[label])) for label in present]
    names = [f" {figure_text(classes[label], 16)}" for label in present]
    figure.legend(handles, names, loc="outside lower center", ncols=6, frameon=False, fontsize=9)
    return figure


def _lines(axes: Axes, named: Record, key: str) -> None:
    for name, summary in named.items():
        if summary.get(key):
            mean, spread = (np.array(summary[k], float) for k in (key, f"{key}_std"))
            colour = _COLOURS.get(name, _COLOURS["finetune"])
            axes.plot(mean, "o--" if "+" in name else "o-", color=colour, label=name, markersize=3)
            axes.fill_between(range(len(mean)), mean - spread, mean + spread, color=colour, alpha=0.1, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.25)


def _with_legend(figure: Figure) -> Figure:
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.get_lines()}
    figure.legend(lines.values(), list(lines), loc="outside lower center", ncols=max(len(lines), 1), frameon=False)
    return figure
