"""Finding a data set at or below the folder that the user named."""

from collections.abc import Callable, Iterator
from pathlib import Path

from stream_cssl.errors import UserError
from stream_cssl.listing import files_in, subfolders

IMAGE_FOLDERS = ("images", "image", "imgs", "img")
MASK_FOLDERS = ("masks", "mask", "labels", "label", "annotations")
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")
_DEEPEST_ROOT = 8  # EuroSAT's 13-band archive has its classes six folders down
_MOST_FOLDERS_IN_A_LEVEL = 10_000


def find_root(given: Path, is_root: Callable[[Path], object], what: str, remedy: str) -> Path:
    """The one folder that `is_root` accepts, among the shallowest."""
    if given.is_file():
        raise UserError(f"{given} is a file; if it is the archive, unpack it and pass the folder as --data")
    if not given.is_dir():
        raise UserError(f"there is no folder {given}; {remedy}")
    level = [given.resolve()]
    for _ in range(_DEEPEST_ROOT + 1):
        found = list(filter(is_root, level))
        if len(found) > 1:
            choices = ", ".join(map(str, found[:4]))
            raise UserError(f"{given} holds several sets of {what}; pass one of them as --data: {choices}")
        if found:
            return found[0]
        level = [child for folder in level for child in subfolders(folder)]
        if len(level) > _MOST_FOLDERS_IN_A_LEVEL:
            raise UserError(f"{given} has too many folders to search; pass the data set's own folder as --data")
    raise UserError(f"found no {what} in {given}; {remedy}")


def child_named(folder: Path | None, *names: str) -> Path | None:
    """The first of these names that the folder has, in any letter case."""
    children = {child.name.lower(): child for child in folder.iterdir()} if folder and folder.is_dir() else {}
    return next((children[name.lower()] for name in names if name.lower() in children), None)


def images_in(folder: Path) -> Iterator[Path]:
    return files_in(folder, _IMAGE_SUFFIXES)
