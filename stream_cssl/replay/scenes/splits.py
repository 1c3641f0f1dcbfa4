"""Images into training, validation and test, and classes into tasks. Labels go no further than this and the scores."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import torch
from torch import Tensor

from stream_cssl.errors import UserError
from stream_cssl.learning.batches import MIN_CHIPS, derive_seed
from stream_cssl.replay.scenes.datasets import ClassFolders
from stream_cssl.replay.scenes.settings import DataSettings

PARTS = ("train", "validation", "test")
_FEWEST_IN_A_CLASS = 4


@dataclass(frozen=True)
class Split:
    classes: list[str]
    files: list[Path]
    labels: Tensor  # of each file
    rows: dict[str, Tensor]  # each part's places in `files`
    tasks: int

    def task_classes(self, seed: int) -> tuple[Tensor, ...]:
        """With more tasks than classes, a class lasts for several tasks."""
        order = sorted(range(len(self.classes)), key=lambda label: derive_seed("class order", seed, label))
        if self.tasks > len(order):
            order = [order[task * len(order) // self.tasks] for task in range(self.tasks)]
        return torch.tensor(order).tensor_split(self.tasks)

    def task_rows(self, seed: int) -> list[Tensor]:
        train, dealt = self.rows["train"], list[Tensor]()
        for _, alike in groupby(self.task_classes(seed), Tensor.tolist):
            tasks = list(alike)
            dealt += train[torch.isin(self.labels[train], tasks[0])].tensor_split(len(tasks))
        return dealt


def split_images(folders: ClassFolders, settings: DataSettings) -> Split:
    """The same for every seed, so that what is tuned on validation has seen no seed's test images."""
    classes = list(folders.files)
    chosen: list[tuple[Path, int, str]] = []
    for label, (name, files) in enumerate(folders.files.items()):
        if len(files) < _FEWEST_IN_A_CLASS:
            raise UserError(
                f"{folders.root / name} has {len(files)} image(s), and a class needs {_FEWEST_IN_A_CLASS}; "
                "add images, or move the folder away"
            )
        rest = sorted(files, key=lambda file: derive_seed(settings.split_seed, file.name.lower()))
        quota = max(settings.max_images // len(classes), _FEWEST_IN_A_CLASS) if settings.max_images else len(files)
        used = _counts(min(quota, len(files)), settings.split)
        # Test images come first, so that a small test set lies within a larger one.
        for part, count in _counts(len(files), settings.split).items():
            chosen += [(file, label, part) for file in rest[:count][: used[part]]]
            rest = rest[count:]
    rows = {part: torch.tensor([at for at, entry in enumerate(chosen) if entry[2] == part]) for part in PARTS}
    labels = torch.tensor([label for _, label, _ in chosen])
    if int(labels[rows["train"]].bincount().min()) < MIN_CHIPS * -(-settings.tasks // len(classes)):
        raise UserError(
            f"{folders.root} has too few training images for {settings.tasks} tasks; "
            f"add images, or pass --set tasks={len(classes)}"
        )
    return Split(classes, [file for file, _, _ in chosen], labels, rows, settings.tasks)


def _counts(images: int, percents: tuple[float, ...]) -> dict[str, int]:
    test = min(max(round(images * percents[2] / 100), 1), images - 3)
    validation = min(max(round(images * percents[1] / 100), 1), images - test - 2)
    return {"test": test, "validation": validation, "train": images - test - validation}
