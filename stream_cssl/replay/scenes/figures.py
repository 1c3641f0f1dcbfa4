"""The report's figures."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from stream_cssl.replay.report.writing import figure_text
from stream_cssl.replay.spread import Record

SCENARIO_TITLES = {"task_incremental": "Task-incremental", "class_incremental": "Class-incremental"}
_COLOURS = {"finetune": "#e69f00", "cbt": "#cc79a7", "cassle": "#009e73", "decoupled": "#0072b2", "joint": "#000000"}
_REFERENCES = ("frozen", "joint")
_MOST_TASKS_WITH_NUMBERS = 7
_MOST_CLASSES_IN_A_LEGEND = 50
_SCENES_IN_A_ROW, _MOST_ROWS = 200, 4
_MARKERS = "os^Dv"


def curves(methods: Record, tasks: int) -> Figure:
    figure = Figure((12, 3.8), layout="constrained")
    panels = {f"{title} average accuracy": (key, "average_accuracy") for key, title in SCENARIO_TITLES.items()}
    panels["Accuracy over all classes, seen or not"] = ("", "accuracy_all_classes")
    after = np.arange(1, tasks + 1)
    for axes, (title, (scenario, metric)) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for name, summary in methods.items():
            values = summary.get(scenario, summary)
            mean, spread, colour = np.array(values[metric]), values[f"{metric}_std"], _COLOURS.get(name, "#888888")
            axes.plot(after, mean, "--" if name in _REFERENCES else "o-", color=colour, label=name, markersize=4)
            axes.fill_between(after, mean - spread, mean + spread, color=colour, alpha=0.08, linewidth=0)
        axes.set(title=title, xlabel="After task", ylabel="%")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.25)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(methods), frameon=False)
    return figure


def boundaries(feed: Record) -> Figure:
    scores, kinds = np.array(feed["scores"], dtype=float), np.array(feed["kinds"])
    rows = min(-(-len(scores) // _SCENES_IN_A_ROW), _MOST_ROWS)
    figure = Figure((12, 0.8 + 1.6 * rows), layout="constrained")
    found = [alarm["boundary"] - 0.5 for alarm in feed["alarms"]]
    for row, axes in enumerate(figure.subplots(rows, 1, squeeze=False)[:, 0]):
        for kind, colour in (("cloudy", "#cccccc"), ("back-fill", "#f3dcae")):
            axes.bar(np.flatnonzero(kinds == kind), 6, 1, -2, color=colour, label=kind)
        axes.vlines(np.array(feed["true"]) - 0.5, -2, 4, "black", linewidth=0.8, label="true boundary")
        axes.plot(found, [3.6] * len(found), "v", color="#d55e00", label="found boundary")
        axes.plot(scores.clip(-1.8, 3.2), ".", color="#0072b2", label="score; above 1 is a shift")
        axes.axhline(1, color="#0072b2", linewidth=0.5)
        width = min(len(scores), _SCENES_IN_A_ROW)
        axes.set(xlim=(row * width - 1, (row + 1) * width), ylim=(-2, 4), ylabel="Score")
    axes.set_xlabel("Scene")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure


def heat_maps(methods: Record, scenario: str) -> Figure:
    matrices = {name: np.array(summary[scenario]["matrix"]) for name, summary in methods.items()}
    low, high = np.min(list(matrices.values())), np.max(list(matrices.values()))
    figure = Figure((max(2.2 * len(methods), 5), 2.7), layout="constrained")
    row = figure.subplots(1, len(methods), squeeze=False, sharey=True)[0]
    for axes, (name, matrix) in zip(row, matrices.items(), strict=True):
        end = len(matrix) + 0.5
        image = axes.imshow(matrix, vmin=low, vmax=high, extent=(0.5, end, end, 0.5))
        axes.set(title=name, xlabel="On task" if scenario == "task_incremental" else "On tasks 1 to")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(_MOST_TASKS_WITH_NUMBERS, integer=True))
        if len(matrix) <= _MOST_TASKS_WITH_NUMBERS:
            for (after, on), value in np.ndenumerate(matrix):
                ink = "black" if value > (low + high) / 2 else "white"
                axes.text(on + 1, after + 1, f"{value:.1f}", ha="center", va="center", color=ink, size=7)
    row[0].set_ylabel("After task")
    figure.colorbar(image, ax=row, label="%", shrink=0.75, pad=0.01)
    return figure


def embedding_maps(samples: Mapping[str, Mapping[str, Tensor]], classes: Sequence[str]) -> Figure:
    from sklearn.manifold import TSNE

    columns = min(len(samples), 3)
    rows, legend_rows = -(-len(samples) // columns), -(-min(len(classes), _MOST_CLASSES_IN_A_LEGEND) // 5)
    figure = Figure((12, 3.6 * rows + 0.25 * legend_rows), layout="constrained")
    styles = [
        {"color": colormaps["tab10"](label % 10), "marker": _MARKERS[label // 10 % len(_MARKERS)], "linestyle": ""}
        for label in range(len(classes))
    ]
    for at, (name, sample) in enumerate(samples.items(), start=1):
        embeddings, labels = sample["embeddings"].numpy(), sample["labels"].numpy()
        perplexity = min(30, max((len(labels) - 1) / 3, 1))
        points = TSNE(perplexity=perplexity, metric="cosine", max_iter=500, init="random", random_state=0)
        placed = points.fit_transform(embeddings)
        axes = figure.add_subplot(rows, columns, at, title=name, xticks=[], yticks=[])
        for label, style in enumerate(styles):
            axes.add_line(Line2D(*placed[labels == label].T, markersize=3, **style))  # type: ignore[arg-type]
        axes.autoscale()
    if len(classes) <= _MOST_CLASSES_IN_A_LEGEND:
        handles = [Line2D([], [], **style) for style in styles]  # type: ignore[arg-type]
        figure.legend(
            handles, [f" {figure_text(name)}" for name in classes], loc="outside lower center", ncols=5, frameon=False
        )
    return figure
