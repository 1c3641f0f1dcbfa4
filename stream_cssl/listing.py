"""A folder's own contents, without what file managers and archives leave in it."""

from collections.abc import Collection, Iterator
from pathlib import Path

_STRAY_FOLDERS = ("__MACOSX", "@eaDir", "lost+found")


def subfolders(folder: Path) -> list[Path]:
    children = (child for child in folder.iterdir() if child.name[0] != "." and child.name not in _STRAY_FOLDERS)
    return sorted((child for child in children if child.is_dir()), key=lambda child: child.name.lower())


def files_in(folder: Path, suffixes: Collection[str]) -> Iterator[Path]:
    return (file for file in folder.iterdir() if file.suffix.lower() in suffixes and file.name[0] != ".")
