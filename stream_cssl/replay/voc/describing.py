"""The setup of a run, and all that a reader must know before trusting its figures."""

from collections.abc import Iterator

from stream_cssl.replay.images import ImageFormat
from stream_cssl.replay.request import Request
from stream_cssl.replay.spread import Record
from stream_cssl.replay.voc.catalogue import Catalogue
from stream_cssl.replay.voc.curriculum import Curriculum
from stream_cssl.replay.voc.datasets import MaskedSet
from stream_cssl.replay.voc.legend import VOC_LEGEND
from stream_cssl.replay.voc.presets import resolve_settings
from stream_cssl.replay.voc.published import published_figures
from stream_cssl.replay.voc.settings import VocSettings
from stream_cssl.segmentation.protocol import SETTINGS

# The paper gives none of the first three. It tries each setting, and the split is compared by its steps.
_FREE_CHOICES = ("train.seed", "train.precision", "data.split_seed", "data.setting", "data.split")
_VOC_CREDIT = "Everingham et al. 2010; SBD masks by Hariharan et al. 2011"


def describe_setup(
    request: Request[VocSettings],
    data: MaskedSet,
    catalogue: Catalogue,
    curriculum: Curriculum,
    images: ImageFormat,
    weights: str | None,
) -> Record:
    settings, steps, is_voc = request.settings, curriculum.steps, data.legend is VOC_LEGEND
    ours, papers = settings.of_the_experiment(), resolve_settings("paper", "paper").of_the_experiment()
    changed = [key for key in papers if ours[key] != papers[key] and key not in _FREE_CHOICES]
    changed += ["data.split"] * (list(map(len, steps)) != [15, 5])
    used = sum(map(len, catalogue.parts.values()))
    notices = [*data.notices, *_data_notices(data, catalogue, settings.evaluation.score_on)]
    if used < catalogue.found:
        notices.append(f"This run uses a subset of {used:,} of the {catalogue.found:,} images or tiles found.")
    if request.preset == "paper" and changed:
        notices.append(f"These settings are not the paper's: {', '.join(changed)}.")
    if weights and settings.encoder.network != "erfnet":
        notices.append(f"The backbone is pretrained ({weights}), whereas the paper trains ERFNet from random weights.")
        notices += filter(None, [images.unnamed_bands_notice])
    return {
        "preset": request.preset,
        "recipe": request.recipe,
        "weights": weights,
        "seeds": list(range(settings.train.seed, settings.train.seed + request.seeds)),
        "config": settings.model_dump(mode="json"),
        "notices": notices,
        "dataset": {
            "name": request.dataset,
            "title": f"Pascal VOC ({data.root.name})" if is_voc else data.root.name,
            "credit": _VOC_CREDIT if is_voc else None,
            "subset": (is_voc and not data.is_the_papers) or used < catalogue.found,
            "classes": catalogue.legend.names,
            "mask_values": catalogue.legend.values,
            "steps": [list(classes) for classes in steps],
            "images": {part: len(tiles) for part, tiles in catalogue.parts.items()},
            "images_by_step": {
                setting: [
                    sum(len(curriculum.kept(part, s, setting)) for part in ("train", "validation")) for s in steps
                ]
                for setting in SETTINGS
            },
            "bands": images.bands,
        },
        "published": published_figures() if data.is_the_papers and not changed else None,
    }


def _data_notices(data: MaskedSet, catalogue: Catalogue, scored_part: str) -> Iterator[str]:
    if data.legend is VOC_LEGEND and not data.is_the_papers:
        yield (
            f"The data has {len(data.parts['train']):,} training and {len(data.parts['test']):,} test images. "
            "The paper has VOC 2012 with the SBD masks, 10,582 and 1,449, so its figures are not comparable."
        )
    if catalogue.shares_files:
        yield "There are few files, so tiles of one file are in several parts. Other places will score lower."
    for part, result in (("train", "cannot be learnt"), (scored_part, "are left out of the means")):
        shown = {label for tile in catalogue.parts[part] for label in tile.classes}
        if absent := [name for label, name in enumerate(catalogue.legend.names) if label and label not in shown]:
            yield f"These classes are in no {part} image, and {result}: {', '.join(absent)}."
