"""What an unfinished `embed` has saved beside its output, so that the same command goes on from there."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import pyarrow as pa
from filelock import FileLock, Timeout

from stream_cssl.embedding.rows import read_geoparquet, write_geoparquet
from stream_cssl.errors import UserError
from stream_cssl.state.durable import make_folder, remove, replacing


class Parts:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def version_for(self, request: object, stored: Collection[str], default: str) -> str:
        """The one that the same request began with, since the daemon may have moved on."""
        file = self.file_for(request).with_suffix(".version")
        if not (file.exists() and file.read_text() in stored):
            with replacing(file) as draft:
                draft.write_text(default)
        return file.read_text()

    def file_for(self, key: object) -> Path:
        return self._folder / f"{sha256(repr(key).encode()).hexdigest()[:32]}.part"

    def discard(self) -> None:
        remove(self._folder)


def save_part(file: Path, table: pa.Table) -> None:
    with replacing(file) as draft:
        write_geoparquet(draft, table.schema, [table])


def load_part(file: Path) -> pa.Table:
    try:
        return read_geoparquet(file)
    except (OSError, pa.ArrowException):
        remove(file)
        raise UserError(f"{file} was damaged, and has been removed; run again to embed its chips anew") from None


@contextmanager
def parts_beside(out: Path) -> Iterator[Parts]:
    home = next(path for path in (*out.parents[::-1], out) if "{scene}" in path.name or path == out)
    folder = home.with_name(f".{home.name}.parts")
    make_folder(folder)
    try:
        with FileLock(folder / "lock", timeout=0):
            try:
                yield Parts(folder)
            finally:
                if not any(folder.glob("*.part")):
                    remove(folder)
    except Timeout:
        raise UserError(f"another `embed` is writing {out}; wait for it, or write to another file") from None
