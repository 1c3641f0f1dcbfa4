"""The setup of a run, and all that a reader must know before trusting its figures."""

from stream_cssl.registry.starting_weights import weights_name
from stream_cssl.replay.images import ImageFormat
from stream_cssl.replay.request import Request
from stream_cssl.replay.scenes import published
from stream_cssl.replay.scenes.datasets import ClassFolders
from stream_cssl.replay.scenes.presets import resolve_settings
from stream_cssl.replay.scenes.settings import BenchmarkSettings
from stream_cssl.replay.scenes.splits import Split
from stream_cssl.replay.spread import Record

# The paper gives none of these.
_FREE_CHOICES = ("train.seed", "train.precision", "data.split_seed")


def describe_setup(
    request: Request[BenchmarkSettings], folders: ClassFolders, split: Split, image_format: ImageFormat
) -> Record:
    settings = request.settings
    seeds = list(range(settings.train.seed, settings.train.seed + request.seeds))
    ours, papers = settings.of_the_experiment(), resolve_settings("paper", "paper").of_the_experiment()
    changed = [key for key in papers if ours[key] != papers[key] and key not in _FREE_CHOICES]
    papers_data = request.dataset == "resisc45" and not folders.shortfall and image_format.side == 256
    config = settings.model_dump(mode="json")
    config["train"]["learning_rate"] = settings.train.backbone_learning_rate(settings.encoder.weights is not None)
    return {
        "preset": request.preset,
        "recipe": request.recipe,
        "weights": weights_name(settings.encoder),
        "seeds": seeds,
        "config": config,
        "notices": _notices(request, folders, split, image_format, changed),
        "dataset": {
            "name": request.dataset,
            "title": folders.title,
            "credit": folders.known and folders.known.credit,
            "subset": bool(folders.shortfall) or len(split.files) < sum(map(len, folders.files.values())),
            "classes": split.classes,
            "images": {part: len(rows) for part, rows in split.rows.items()},
            "bands": image_format.bands,
            "image_size": image_format.side,
            "tasks_by_seed": {
                seed: [[split.classes[label] for label in task] for task in split.task_classes(seed)] for seed in seeds
            },
        },
        "published": {"methods": published.METHODS, "sweep": published.SWEEP} if papers_data and not changed else None,
    }


def _notices(
    request: Request[BenchmarkSettings],
    folders: ClassFolders,
    split: Split,
    image_format: ImageFormat,
    changed: list[str],
) -> list[str]:
    notices, found = [], sum(map(len, folders.files.values()))
    if folders.shortfall:
        notices.append(f"The data is {folders.shortfall}.")
    if len(split.files) < found:
        notices.append(f"This run uses a subset of {len(split.files):,} of the {found:,} images found.")
    if request.preset == "paper":
        if request.dataset != "resisc45":
            notices.append("The paper used RESISC45, so these figures cannot be compared with its own.")
        elif folders.shortfall:
            notices.append("The data is incomplete, so these figures cannot be compared with the paper's.")
        if changed:
            notices.append(f"These settings are not the paper's: {', '.join(changed)}.")
    if len(split.classes) < 2 * split.tasks:
        notices.append("Some tasks have one class, so their task-incremental accuracy is always 100.")
    if request.settings.encoder.weights and image_format.unnamed_bands_notice:
        notices.append(image_format.unnamed_bands_notice)
    return notices
