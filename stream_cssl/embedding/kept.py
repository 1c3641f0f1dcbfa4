"""The embeddings that the daemon keeps: a folder of GeoParquet files a space, and a link to the one to use.

The files are the truth here, not the ledger. Each is named after its first chip, and replaced in one step.
"""

import logging
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from stream_cssl.embedding.rows import read_geoparquet, write_geoparquet
from stream_cssl.listing import subfolders
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import make_folder, remove, replacing

logger = logging.getLogger(__name__)

_ROWS_PER_FILE = 16_384
_FILES_PER_QUOTA = 16


def current_folder(state: StateDirectory) -> Path:
    return state.embeddings / "current"


def bytes_below(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class KeptSpace:
    """Only the embed role writes here."""

    def __init__(self, state: StateDirectory, space: str, max_bytes: int) -> None:
        self._state, self._max_bytes = state, max_bytes
        self.space, self.folder = space, state.embeddings / space
        make_folder(self.folder)
        for draft in self.folder.glob(".*.draft"):
            remove(draft)
        self.through = self._written = _last_chip(self._tail())

    def _tail(self) -> tuple[Path, pa.Table] | None:
        for file in reversed(_files(self.folder)):
            try:
                return file, read_geoparquet(file)
            except (OSError, pa.ArrowException) as error:
                if isinstance(error, OSError) and error.errno:
                    raise  # the disk's trouble, not the file's
                logger.error("%s is damaged; its chips are embedded again, as far as the buffer has them", file)
                _remove_with_index(file)
        return None

    def append(self, rows: pa.Table, through: int, index: Callable[[Path], object]) -> None:
        """The last file grows until it is full, so that a year of small scenes stays a few files."""
        if _last_chip(tail := self._tail()) != self._written:  # damaged or deleted meanwhile, so go back
            self.through = self._written = _last_chip(tail)
            return
        self.through = through
        if not len(rows):
            return
        file, tables = self.folder / f"{rows['chip'][0].as_py():012d}.parquet", [rows]
        if tail:
            grown = tail[1].nbytes + rows.nbytes
            if len(tail[1]) + len(rows) <= _ROWS_PER_FILE and grown * _FILES_PER_QUOTA <= self._max_bytes:
                file, tables = tail[0], [tail[1].cast(rows.schema), rows]
        with replacing(file) as draft:
            write_geoparquet(draft, rows.schema, tables)
        self._written = _last_chip((file, rows))
        index(file)
        self._keep_within_quota()

    @property
    def is_current(self) -> bool:
        return current_folder(self._state).resolve() == self.folder.resolve()

    def make_current(self) -> None:
        link = current_folder(self._state)
        if not link.is_symlink():
            remove(link)  # a copy of the state directory may have turned it into a folder
        with replacing(link) as draft:
            draft.unlink(missing_ok=True)
            draft.symlink_to(self.space)

    def _keep_within_quota(self) -> None:
        """Spaces that were left behind go first, and then the oldest chips."""
        current = current_folder(self._state).resolve()
        spaces = [folder for folder in subfolders(self._state.embeddings) if not folder.is_symlink()]
        spaces.sort(key=lambda folder: (folder == self.folder, folder.resolve() == current))
        excess = sum(map(bytes_below, spaces)) - self._max_bytes
        for file in [file for folder in spaces for file in _files(folder)][:-1]:
            if excess <= 0:
                break
            excess -= _remove_with_index(file)
        for folder in spaces:
            if folder != self.folder and folder.resolve() != current and not any(folder.iterdir()):
                folder.rmdir()


def _last_chip(tail: tuple[Path, pa.Table] | None) -> int:
    return int(tail[1]["chip"][-1].as_py()) if tail else 0


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{'[0-9]' * 12}.parquet"))


def _remove_with_index(file: Path) -> int:
    indexes = list(file.parent.glob(f".{file.name}.*"))
    size = file.stat().st_size + sum(map(bytes_below, indexes))
    for path in (file, *indexes):
        remove(path)
    return size
