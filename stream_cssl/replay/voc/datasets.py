"""Finding images and their masks: in Pascal VOC's layout, or in a user's own folders."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from stream_cssl.errors import UserError
from stream_cssl.replay.folders import IMAGE_FOLDERS, MASK_FOLDERS, child_named, find_root, images_in
from stream_cssl.replay.voc.legend import VOC_LEGEND, Legend, read_legend, read_lines

_PART_FOLDERS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_ROLE_SUFFIX = re.compile(r"[-_. ](mask|labels?|gt|seg|image|img|sat)$")
_PAPER_IMAGES = {"train": 10_582, "test": 1_449}
_REMEDY = (
    "unpack VOCtrainval_11-May-2012.tar from http://host.robots.ox.ac.uk/pascal/VOC/voc2012/ and pass that folder as "
    "--data, or pass a folder of your own that has images/ and masks/"
)


@dataclass(frozen=True)
class Pair:
    image: Path
    mask: Path


@dataclass(frozen=True)
class MaskedSet:
    root: Path
    parts: dict[str, list[Pair]]  # train, and whichever of validation and test the data set brings
    legend: Legend | None
    is_voc: bool = False
    notices: tuple[str, ...] = ()

    @property
    def is_the_papers(self) -> bool:
        return self.legend is VOC_LEGEND and {part: len(pairs) for part, pairs in self.parts.items()} == _PAPER_IMAGES


def find_masked_set(given: Path) -> MaskedSet:
    root = find_root(given, lambda folder: _is_voc(folder) or _own_folders(folder), "images with masks", _REMEDY)
    legend = read_legend(file) if (file := child_named(root, "classes.txt")) else None
    if _is_voc(root):
        return MaskedSet(root, _voc_parts(root), legend or VOC_LEGEND, is_voc=True)
    matched = {part: _match(*folders) for part, folders in _own_folders(root).items()}
    parts = {part: pairs for part, (pairs, _) in matched.items()}
    if "test" not in parts and "validation" in parts:
        parts["test"] = parts.pop("validation")  # as VOC has it
    lone = [file for _, files in matched.values() for file in files]
    notices = [
        f"{len(lone):,} file(s) have no partner and are left out, such as {f.relative_to(root)}." for f in lone[:1]
    ]
    return MaskedSet(root, parts, legend, notices=tuple(notices))


def _is_voc(folder: Path) -> bool:
    return bool(child_named(folder, "JPEGImages") and child_named(folder, "SegmentationClass", "SegmentationClassAug"))


def _voc_parts(root: Path) -> dict[str, list[Pair]]:
    images, fine, augmented = (
        _by_stem(images_in(folder) if (folder := child_named(root, name)) else ())
        for name in ("JPEGImages", "SegmentationClass", "SegmentationClassAug")
    )
    extra = augmented or {stem: file for stem, file in _sbd_masks(root).items() if stem in images}
    test = _listed(root, "val.txt")
    if extra and _list_file(root, "train_aug.txt", "trainaug.txt"):
        train = _listed(root, "train_aug.txt", "trainaug.txt")
    else:
        train = _listed(root, "train.txt") | set(extra)

    def pairs(stems: set[str], masks: dict[str, Path]) -> list[Pair]:
        if missing := sorted(stem for stem in stems if stem not in images or stem not in masks):
            raise UserError(
                f"{root} lacks the image or mask of {len(missing):,} listed name(s), such as {missing[0]!r}; "
                "unpack the archive again, or take them off the list"
            )
        return [Pair(images[stem], masks[stem]) for stem in sorted(stems)]

    return {"train": pairs(train - test, extra | fine | augmented), "test": pairs(test, augmented | fine)}


def _list_file(root: Path, *names: str) -> Path | None:
    sets = child_named(root, "ImageSets")
    folders = child_named(sets, "Segmentation"), child_named(sets, "SegmentationAug"), root
    return next(filter(None, (child_named(folder, *names) for folder in folders)), None)


def _listed(root: Path, *names: str) -> set[str]:
    """A line is a name, or the paths of an image and its mask."""
    if not (file := _list_file(root, *names)) or not (lines := read_lines(file)):
        raise UserError(f"{root} has no list of images at ImageSets/Segmentation/{names[0]}; unpack the archive again")
    return {re.sub(r"^.*/|\.(jpe?g|png|tiff?)(\s.*)?$", "", line.lower().partition(" /")[0]) for line in lines}


def _sbd_masks(root: Path) -> dict[str, Path]:
    for beside in (root, *root.parents[:2]):
        release = child_named(beside, "benchmark_RELEASE", "sbd")
        if masks := child_named(child_named(release, "dataset") or release, "cls"):
            return _by_stem(masks.glob("[!.]*.mat"))
    return {}


def _own_folders(root: Path) -> dict[str, tuple[Path, Path]]:
    """images/ and masks/, with the parts either inside or around them, or with none."""
    images, masks = child_named(root, *IMAGE_FOLDERS), child_named(root, *MASK_FOLDERS)
    candidates = [("train", images, masks)]
    for part, names in _PART_FOLDERS.items():
        around = child_named(root, *names)
        candidates += [
            (part, child_named(images, *names), child_named(masks, *names)),
            (part, child_named(around, *IMAGE_FOLDERS), child_named(around, *MASK_FOLDERS)),
        ]
    found = {
        part: (images, masks)
        for part, images, masks in candidates
        if images and masks and all(folder.is_dir() and any(images_in(folder)) for folder in (images, masks))
    }
    return found if "train" in found else {}


def _match(image_folder: Path, mask_folder: Path) -> tuple[list[Pair], list[Path]]:
    """The pairs, and the files that are in none."""
    images, masks = (_by_stem(images_in(folder), _ROLE_SUFFIX) for folder in (image_folder, mask_folder))
    if not (stems := sorted(images.keys() & masks.keys())):
        raise UserError(f"no file in {mask_folder} is named like one in {image_folder}; name each mask as its image")
    lone = [file for stem, file in sorted((images | masks).items()) if stem not in images or stem not in masks]
    return [Pair(images[stem], masks[stem]) for stem in stems], lone


def _by_stem(files: Iterable[Path], ignored: re.Pattern[str] | None = None) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for file in sorted(files):
        stem = ignored.sub("", file.stem.lower()) if ignored else file.stem.lower()
        if found.setdefault(stem, file) != file:
            raise UserError(f"{found[stem]} and {file.name} have the same name; rename one, or move it away")
    return found
