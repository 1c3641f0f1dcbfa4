"""The decoded images, as one array on disk that every method, seed and later run reads."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray

from stream_cssl.replay.images import ImageFormat, decode
from stream_cssl.state.durable import make_folder, move_into_place

_FILES_AT_ONCE = 128


class ImageCache:
    def __init__(self, folder: Path, files: Sequence[Path], image_format: ImageFormat) -> None:
        self._folder, self._files, self._format = folder, files, image_format
        stamps = [(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
        self._shape = (len(files), len(image_format.bands), image_format.side, image_format.side)
        self._key = hashlib.sha256(repr((stamps, self._shape)).encode()).hexdigest()[:16]

    @property
    def exists(self) -> bool:
        return any(self._folder.glob(f"{self._key}-*.pixels"))

    def load(self, advance: Callable[[int], None]) -> tuple[NDArray[Any], str]:
        """The images, mapped into memory, and their checksum."""
        make_folder(self._folder)
        with FileLock(self._folder / f"{self._key}.lock"):
            whole = (path for path in self._folder.glob(f"{self._key}-*.pixels") if path == self._name_for(path))
            path = next(whole, None) or self._write(advance)
        pixels = np.memmap(path, np.uint8 if self._format.eight_bit else np.float32, "r", shape=self._shape)
        return pixels, path.stem.partition("-")[2]

    def _write(self, advance: Callable[[int], None]) -> Path:
        partial = self._folder / f"{self._key}.partial"
        with partial.open("wb") as out, ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, len(self._files), _FILES_AT_ONCE):
                files = self._files[start : start + _FILES_AT_ONCE]
                out.writelines(pool.map(lambda file: decode(file, self._format).numpy().tobytes(), files))
                advance(len(files))
            out.flush()
            os.fsync(out.fileno())
        path = self._name_for(partial)
        move_into_place(partial, path)
        return path

    def _name_for(self, path: Path) -> Path:
        with path.open("rb") as content:
            return self._folder / f"{self._key}-{hashlib.file_digest(content, 'sha256').hexdigest()}.pixels"
