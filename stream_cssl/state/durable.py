"""Writing files so that they survive a power cut. The ledger names a file only after these have returned."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hashlib import file_digest, sha256
from io import BufferedReader
from pathlib import Path

from stream_cssl.errors import DamagedDataError


def checksum(content: bytes) -> str:
    return f"sha256:{sha256(content).hexdigest()}"


def read_checked(path: Path, expected: str) -> bytes:
    with _stored(path) as file:
        content = file.read()
    _compare(path, checksum(content), expected)
    return content


def check_file(path: Path, expected: str) -> None:
    """Without holding it in memory."""
    with _stored(path) as file:
        _compare(path, f"sha256:{file_digest(file, sha256).hexdigest()}", expected)


def _stored(path: Path) -> BufferedReader:
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise DamagedDataError(f"{path} is missing; restore it from a backup") from None


def _compare(path: Path, found: str, expected: str) -> None:
    if found != expected:
        raise DamagedDataError(f"{path} does not match its checksum; restore it from a backup")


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


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a path to write to. Readers of `target` see the old file, or all of the new one."""
    make_folder(target.parent)
    draft = target.with_name(f".{target.name}.draft")
    try:
        yield draft
        _sync(draft)
        draft.replace(target)
        _sync(target.parent)
    finally:
        draft.unlink(missing_ok=True)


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
