"""Reading the buffer from a user's program."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from stream_cssl.buffer.shards import ShardReader
from stream_cssl.buffer.store import feed_shards, shard_of
from stream_cssl.errors import DamagedDataError, UserError
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.layout import ChipLayout
from stream_cssl_connectors.grid import Grid

_open_shard = lru_cache(maxsize=1024)(ShardReader)


@dataclass(frozen=True)
class ChipRecord:
    item: str
    source: str
    platform: str
    acquired: datetime
    pass_time: datetime
    crs: str | None  # None for a plain picture, whose bounds are in pixels
    cell: tuple[int, int]
    bounds: tuple[float, float, float, float]
    held_out: bool


class Buffer:
    """The chips that were in the buffer when it was opened, oldest first, as float32 in physical units."""

    def __init__(self, state: StateDirectory) -> None:
        self._state = state
        with state.ledger() as ledger, ledger.transaction(writes=False):
            layout, rows = ChipLayout.read(ledger), feed_shards(ledger)
        layout = layout or ChipLayout((), (), 0, 0)
        self.bands, self.units, self.size, self.resolution = layout.bands, layout.units, layout.size, layout.resolution
        self._shards = [shard_of(state, row) for row in rows]
        self._starts = np.cumsum([0, *(shard.chips for shard in self._shards)])
        self._first_chip = rows[0]["first_chip"] if rows else 0

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: SupportsIndex | slice) -> NDArray[np.float32]:
        return self._read(index, ShardReader.pixels, (len(self.bands), self.size, self.size), np.float32)

    def __iter__(self) -> Iterator[NDArray[np.float32]]:
        for shard in self._shards:
            yield from _open_shard(shard).pixels()

    def valid(self, index: SupportsIndex | slice) -> NDArray[np.bool_]:
        """True where a pixel was measured and is clear."""
        return self._read(index, ShardReader.valid, (self.size, self.size), np.bool_)

    def record(self, index: SupportsIndex) -> ChipRecord:
        with self._state.ledger() as ledger:
            found = ledger.rows(
                "SELECT * FROM chips JOIN scenes ON scenes.id = scene WHERE chips.id = ?",
                self._first_chip + self._position(index),
            )
        if not found:
            raise DamagedDataError("a running daemon has evicted this chip; open the buffer again")
        row = found[0]
        cell = row["cell_column"], row["cell_row"]
        bounds = Grid(None, (row["crs"] and self.resolution) or 1, self.size).bounds(np.array([cell]))[0].tolist()
        acquired, pass_time = (datetime.fromtimestamp(row[name], UTC) for name in ("acquired_at", "pass_at"))
        return ChipRecord(
            item=row["item"],
            source=row["source"],
            platform=row["platform"],
            acquired=acquired,
            pass_time=pass_time,
            crs=row["crs"],
            cell=cell,
            bounds=tuple(bounds),
            held_out=bool(row["held_out"]),
        )

    def _position(self, index: SupportsIndex) -> int:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"there is no chip {position} in a buffer of {len(self)}")
        return position % len(self)

    def _read(
        self,
        index: SupportsIndex | slice,
        read: Callable[[ShardReader, slice], NDArray[Any]],
        shape: tuple[int, ...],
        dtype: type,
    ) -> NDArray[Any]:
        single = not isinstance(index, slice)
        positions = np.arange(*index.indices(len(self))) if isinstance(index, slice) else [self._position(index)]
        values: NDArray[Any] = np.empty((len(positions), *shape), dtype)
        homes = np.searchsorted(self._starts, positions, side="right") - 1
        for home, first, count in zip(*np.unique(homes, return_index=True, return_counts=True), strict=True):
            wanted = positions[first : first + count] - self._starts[home]
            span = read(_open_shard(self._shards[home]), slice(int(wanted.min()), int(wanted.max()) + 1))
            np.take(span, wanted - wanted.min(), axis=0, out=values[first : first + count], mode="clip")
        return values[0] if single else values


def open_buffer(state_dir: str | PathLike[str]) -> Buffer:
    """Open a state directory's chips for reading. Safe beside a running daemon."""
    state = StateDirectory(Path(state_dir).expanduser().absolute())
    if not state.ledger_file.exists():
        raise UserError(f"{state.root} is not a state directory; pass the `state_dir` of a config that has run")
    return Buffer(state)
