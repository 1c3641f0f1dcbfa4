"""The report of the segmentation benchmark."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure

from stream_cssl.replay.report.writing import data_url, render
from stream_cssl.replay.spread import Record
from stream_cssl.replay.voc import figures
from stream_cssl.replay.voc.gallery import Gallery
from stream_cssl.replay.voc.results import summaries_in

_TITLES = {
    "overlapped": "Overlapped",
    "disjoint": "Disjoint",
    "full_disjoint": "Full disjoint",
    "ce": "CE",
    "unce": "UNCE",
    "unce_wn": "UNCE+WN",
}


@dataclass(frozen=True)
class Table:
    """The last name of each path is its row, and the others are its group of columns."""

    cells: Mapping[tuple[str, ...], Record]

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(path[-1] for path in self.cells))

    @property
    def groups(self) -> dict[tuple[str, ...], str]:
        titled = sorted({path[:-1] for path in self.cells}, key=lambda path: [list(_TITLES).index(p) for p in path[1:]])
        return {path: ", ".join(_TITLES[name] for name in path[1:]) for path in titled}


def render_page(results: Record, gallery: Gallery) -> str:
    steps = results["dataset"]["steps"]
    studies = ("settings", "losses", "retraining", "classification", "architectures")
    return render(
        "voc/page.html",
        **results,
        titles=_TITLES,
        old=_span([0, *steps[0]]),
        new=_span([label for step in steps[1:] for label in step]),
        tables={study: Table(dict(summaries_in(results[study], (study,)))) for study in studies},
        pictures={name: data_url(figure) for name, figure in _figures(results, gallery)},
    )


def _span(labels: Sequence[int]) -> str:
    return f"{labels[0]}-{labels[-1]}" if len(labels) > 1 else str(labels[0])


def _figures(results: Record, gallery: Gallery) -> Iterator[tuple[str, Figure]]:
    classes, steps, layers = results["dataset"]["classes"], results["dataset"]["steps"], dict(results["layers"])
    old = steps[0][-1] + 1
    by_setting = _titled(results["settings"] or {results["config"]["data"]["setting"]: results["methods"]})
    unce = results["losses"].get("disjoint", {}).get("unce")
    unbiased = {"Disjoint, UNCE": unce} if unce else {}
    yield "confusions", figures.confusions(by_setting | unbiased, old)
    yield "masks", figures.mask_sheet(gallery.images, gallery.by_method, classes)
    if any(summary["bias"] for summary in results["methods"].values()):
        yield "biases", figures.biases(by_setting, classes, old)
    if len(steps) > 2 and set(results["methods"]) != {"offline"}:
        yield "steps", figures.by_step(results["methods"])
    if results["retraining"]:
        yield "retrained", figures.confusions(_titled(results["retraining"]), old)
    if networks := layers.pop("architectures", None):
        yield "networks", figures.by_layer({name: {"finetune": summary} for name, summary in networks.items()})
    if layers:
        yield "layers", figures.by_layer(_titled(layers))
    if gallery.by_layer:
        yield "stitched", figures.mask_sheet(gallery.images, gallery.by_layer, classes)


def _titled(by_setting: Record) -> Record:
    return {title: by_setting[name] for name, title in _TITLES.items() if name in by_setting}
