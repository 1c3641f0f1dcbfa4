"""The output folder: which experiment it holds, and the work that a run has finished."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from stream_cssl.errors import DamagedDataError, UserError
from stream_cssl.registry.tensors import read_tensors, tensors_to_bytes
from stream_cssl.state.durable import checksum, make_folder, remove, write_files

_OUTPUTS = ("results.json", "summary.csv", "metrics.csv", "report.html", "encoders", "models", "splits")


class Workspace:
    def __init__(self, out: Path) -> None:
        self.out, self._work = out, out / "work"

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self.out.is_file():
            raise UserError(f"{self.out} is a file; pass a folder as --out")
        if not (self._work / "settings.json").exists() and (
            taken := [name for name in _OUTPUTS if (self.out / name).exists()]
        ):
            raise UserError(f"{self.out} already holds {taken[0]}, and no run to resume; choose another --out")
        make_folder(self._work)
        try:
            lock = FileLock(self._work / "lock").acquire(timeout=0)
        except Timeout:
            raise UserError(f"another run is writing to {self.out}; wait for it, or choose another --out") from None
        with lock:
            yield

    def claim(self, topic: str, facts: Mapping[str, object]) -> None:
        """Refuse to mix the work of two experiments."""
        stored = self.read_record(topic) if any(self._work.glob("seed*/*")) else None
        for key, value in (stored or {}).items():
            if facts.get(key) != value:
                raise UserError(
                    f"{self.out} holds a run whose {key} was {value}, and now it is {facts.get(key)}; "
                    "choose another --out, or undo the change to resume"
                )
        self.write_record(topic, facts)

    def read_record(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(json.loads((self._work / f"{name}.json").read_bytes()))
        except (FileNotFoundError, ValueError):
            return None

    def write_record(self, name: str, record: Mapping[str, object]) -> None:
        self.write(f"work/{name}.json", json.dumps(record).encode())

    def remove_record(self, name: str) -> None:
        remove(self._work / f"{name}.json")

    def read_tensors(self, name: str) -> dict[str, Tensor] | None:
        """None if they are missing or damaged, which costs only the time to make them again."""
        for path in self._work.glob(f"{name}-*.safetensors"):
            with suppress(DamagedDataError):
                return read_tensors(path, f"sha256:{path.stem.rpartition('-')[2]}")
        return None

    def write_tensors(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        content = tensors_to_bytes(tensors)
        path = self.write(f"work/{name}-{checksum(content).removeprefix('sha256:')}.safetensors", content)
        self.remove_tensors(name, but=path)

    def remove_tensors(self, name: str, but: Path | None = None) -> None:
        for path in list(self._work.glob(f"{name}-*.safetensors")):
            if path != but:
                remove(path)

    def write_file_list(self, part: str, files: Iterable[Path], root: Path) -> None:
        names = sorted(os.fsencode(file.relative_to(root)) for file in files)
        self.write(f"splits/{part}.txt", b"".join(name + b"\n" for name in names))

    def write(self, name: str, content: bytes) -> Path:
        """Whole or not at all."""
        write_files(self._work, {"partial": content})
        make_folder((self.out / name).parent)
        return (self._work / "partial").replace(self.out / name)
