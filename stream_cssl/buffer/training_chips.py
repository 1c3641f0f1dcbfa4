"""Loading a task and the replay memory in bulk, and storing the next memory."""

import logging
import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, zip_longest

import numpy as np
from numpy.typing import NDArray

from stream_cssl.buffer.shards import Shard, ShardReader, chips_per_shard, write_shard
from stream_cssl.buffer.store import add_shard, feed_shards, shard_of
from stream_cssl.errors import DamagedDataError
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingChips:
    pixels: NDArray[np.float32]
    valid: NDArray[np.bool_]
    records: NDArray[np.int64]  # chip, task, scene, cell column, cell row

    def __len__(self) -> int:
        return len(self.records)

    @property
    def tasks(self) -> NDArray[np.int64]:
        return self.records[:, 1]


def load_task(
    state: StateDirectory, ledger: Ledger, layout: ChipLayout, task: int, first_chip: int, last_chip: int
) -> TrainingChips:
    """The task's chips, less those held out."""
    records = ledger.rows(
        "SELECT id, ?, scene, cell_column, cell_row FROM chips WHERE id BETWEEN ? AND ? AND NOT held_out ORDER BY id",
        task,
        first_chip,
        last_chip,
    )
    shards = feed_shards(ledger, first_chip, last_chip)
    positions = np.array([record["id"] - shards[0]["first_chip"] for record in records], np.int64)
    return _load(state, ledger, layout, shards, records, positions)


def load_memory(state: StateDirectory, ledger: Ledger, layout: ChipLayout) -> TrainingChips:
    records = ledger.rows("SELECT chip, task, scene, cell_column, cell_row FROM memory ORDER BY position")
    return _load(state, ledger, layout, _memory_shards(ledger), records, np.arange(len(records)))


def sample_memory(state: StateDirectory, ledger: Ledger, most: int) -> NDArray[np.float32]:
    """The same random chips each time. Safe beside a daemon, which replaces the memory after each task."""
    while shards := _memory_shards(ledger):
        chosen = np.sort(np.random.default_rng(0).permutation(sum(row["chips"] for row in shards))[:most])
        try:
            chips = _pixels_at(state, shards, chosen)
        except DamagedDataError:
            if _memory_shards(ledger) == shards:
                raise
        else:
            # Shuffled, since a batch from one scene would hide what tells scenes apart.
            return np.random.default_rng(0).permutation(chips)
    return np.empty(0, np.float32)


def sample_feed(
    state: StateDirectory, ledger: Ledger, first_chip: int, last_chip: int, most: int
) -> NDArray[np.float32]:
    shards = feed_shards(ledger, first_chip, last_chip)
    chosen = np.sort(np.random.default_rng(0).permutation(last_chip - first_chip + 1)[:most])
    return _pixels_at(state, shards, chosen + first_chip - shards[0]["first_chip"])


def sample_held_out(
    state: StateDirectory, ledger: Ledger, first_chip: int, last_chip: int, most: int
) -> list[NDArray[np.float32]]:
    """In equal parts from this task and from earlier chips in the buffer, as far as each has enough."""
    # Multiplying by a large odd number scatters the ids.
    scattered = (
        "SELECT id FROM chips WHERE held_out AND id BETWEEN ? AND ? ORDER BY id * 2654435761 % 4294967296 LIMIT ?"
    )
    parts = (ledger.rows(scattered, *span, most) for span in ((first_chip, last_chip), (0, first_chip - 1)))
    ids = sorted([row["id"] for pair in zip_longest(*parts) for row in pair if row][:most])
    chips = []
    for chip in ids:
        for shard in feed_shards(ledger, chip, chip):  # none if ingest has just evicted it
            with suppress(DamagedDataError):
                at = chip - shard["first_chip"]
                chips.append(ShardReader(shard_of(state, shard)).pixels(slice(at, at + 1))[0])
    return chips


def _pixels_at(state: StateDirectory, shards: list[sqlite3.Row], positions: NDArray[np.int64]) -> NDArray[np.float32]:
    """`positions` rise, and count through the shards' chips."""
    starts = np.cumsum([0, *(row["chips"] for row in shards)])
    by_shard = zip(shards, starts, np.split(positions, positions.searchsorted(starts[1:-1])), strict=False)
    return np.concatenate(
        [ShardReader(shard_of(state, row)).pixels()[at - start] for row, start, at in by_shard if len(at)]
    )


def _memory_shards(ledger: Ledger) -> list[sqlite3.Row]:
    return ledger.rows("SELECT * FROM shards WHERE first_chip IS NULL ORDER BY path")


def _load(
    state: StateDirectory,
    ledger: Ledger,
    layout: ChipLayout,
    shards: list[sqlite3.Row],
    records: list[sqlite3.Row],
    positions: NDArray[np.int64],
) -> TrainingChips:
    """`positions` count through the shards' chips. A damaged shard costs its own chips, not the task."""
    pixels = np.empty((len(records), len(layout.bands), layout.size, layout.size), np.float32)
    valid = np.empty((len(records), layout.size, layout.size), np.bool_)
    loaded = np.zeros(len(records), np.bool_)
    start = filled = 0
    for row in shards:
        here = (positions >= start) & (positions < start + row["chips"])
        wanted = positions[here] - start
        start += row["chips"]
        try:
            reader, into = ShardReader(shard_of(state, row)), slice(filled, filled + len(wanted))
            np.take(reader.pixels(), wanted, axis=0, out=pixels[into], mode="clip")
            valid[into] = reader.valid()[wanted]
        except DamagedDataError as error:
            logger.error("training without %d chips: %s", len(wanted), error)
            ledger.count("shards_damaged")
        else:
            loaded |= here
            filled += len(wanted)
    return TrainingChips(pixels[:filled], valid[:filled], np.array(records, np.int64).reshape(-1, 5)[loaded])


@dataclass(frozen=True)
class StagedMemory:
    shards: list[Shard]
    records: NDArray[np.int64]

    @classmethod
    def write(
        cls, state: StateDirectory, layout: ChipLayout, task: int, picks: list[tuple[TrainingChips, NDArray[np.int64]]]
    ) -> "StagedMemory":
        """The memory keeps its own copies, so the feed's shards can be evicted whole."""
        chosen = ((chips, index) for chips, indices in picks for index in indices)
        shards: list[Shard] = []
        while batch := list(islice(chosen, chips_per_shard(len(layout.bands), layout.size))):
            pixels = np.stack([chips.pixels[index] for chips, index in batch])
            valid = np.stack([chips.valid[index] for chips, index in batch])
            shards.append(write_shard(state.staging("learn") / f"{task:06d}-{len(shards):06d}", pixels, valid, layout))
        return cls(shards, np.concatenate([chips.records[indices] for chips, indices in picks]))

    def commit(self, state: StateDirectory, ledger: Ledger) -> None:
        """Call inside a transaction, and sweep the old shards after it."""
        ledger.execute("DELETE FROM shards WHERE first_chip IS NULL")
        ledger.execute("DELETE FROM memory")
        for shard in self.shards:
            add_shard(state, ledger, shard, f"memory/{shard.folder.name}", None)
        rows = np.column_stack([np.arange(len(self.records)), self.records])
        ledger.execute_many("INSERT INTO memory VALUES (?, ?, ?, ?, ?, ?)", rows.tolist())
