"""Decoded files, as one array on disk that every method, seed and later run reads."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from stream_cssl.state.durable import make_folder, move_into_place

_FILES_AT_ONCE = 128


class DecodedFiles:
    """`decode` gives the rows of the file at a place. `variant` is whatever else they depend on."""

    def __init__(
        self,
        folder: Path,
        files: Sequence[Path],
        decode: Callable[[int], Tensor],
        shape: tuple[int, ...],
        eight_bit: bool,
        variant: object = None,
    ) -> None:
        self._folder, self._count, self._decode = folder, len(files), decode
        self._shape, self._dtype = shape, np.uint8 if eight_bit else np.float32
        stamps = [(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
        self._key = hashlib.sha256(repr((stamps, shape, variant)).encode()).hexdigest()[:16]

    @property
    def exists(self) -> bool:
        return any(self._folder.glob(f"{self._key}-*.pixels"))

    def load(self, advance: Callable[[int], None]) -> tuple[Tensor, str]:
        """The array, mapped into memory, and its checksum."""
        make_folder(self._folder)
        with FileLock(self._folder / f"{self._key}.lock"):
            stored = self._folder.glob(f"{self._key}-*.pixels")
            path = next((path for path in stored if path.stem.endswith(_digest(path))), None) or self._write(advance)
        return torch.from_numpy(np.memmap(path, self._dtype, "c", shape=self._shape)), path.stem.partition("-")[2]

    def _write(self, advance: Callable[[int], None]) -> Path:
        partial, digest = self._folder / f"{self._key}.partial", hashlib.sha256()
        with partial.open("wb") as out, ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, self._count, _FILES_AT_ONCE):
                places = range(start, min(start + _FILES_AT_ONCE, self._count))
                for content in pool.map(lambda at: self._decode(at).numpy().tobytes(), places):
                    out.write(content)
                    digest.update(content)
                advance(len(places))
            out.flush()
            os.fsync(out.fileno())
        path = self._folder / f"{self._key}-{digest.hexdigest()}.pixels"
        move_into_place(partial, path)
        return path


def _digest(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
