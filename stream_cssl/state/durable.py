"""Writing files so that they survive a power cut. The ledger names a file only after these have returned."""

import os
import shutil
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from stream_cssl.errors import DamagedDataError


def checksum(content: bytes) -> str:
    return f"sha256:{sha256(content).hexdigest()}"


def read_checked(path: Path, expected: str) -> bytes:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise DamagedDataError(f"{path} is missing; restore it from a backup") from None
    if checksum(content) != expected:
        raise DamagedDataError(f"{path} does not match its checksum; restore it from a backup")
    return content


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    paths = {folder / name: content for name, content in files.items()}
    for path, content in paths.items():
        make_folder(path.parent)
        path.write_bytes(content)
    for path in (*paths, *{path.parent for path in paths}):
        _sync(path)


def move_into_place(staged: Path, target: Path) -> None:
    """Whatever is at `target` was left by a crash before its commit."""
    make_folder(target.parent)
    remove(target)
    staged.rename(target)
    _sync(target.parent)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
