"""The shards that the ledger knows, in the two groups of buffer.zarr."""

import json
import re
import sqlite3
import time
from pathlib import Path
from typing import Literal

from stream_cssl.buffer.shards import Shard
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import move_into_place, remove, write_files
from stream_cssl.state.ledger import Ledger

Group = Literal["chips", "memory"]  # ingest owns the first, learn the second

_EMPTY_GROUP = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": {}}).encode()
_SHARD_NAME = re.compile(r"\d{12}|\d{6}-\d{6}")


def shard_of(state: StateDirectory, row: sqlite3.Row) -> Shard:
    return Shard(state.buffer / row["path"], row["chips"], row["bytes"], row["checksum"])


def feed_shards(ledger: Ledger, first_chip: int = 0, last_chip: int = 2**62) -> list[sqlite3.Row]:
    """The shards that hold any of these chips, oldest first."""
    start = ledger.value("SELECT max(first_chip) FROM shards WHERE first_chip <= ?", first_chip) or 0
    return ledger.rows(
        "SELECT * FROM shards WHERE first_chip BETWEEN ? AND ? AND first_chip + chips > ? ORDER BY first_chip",
        start,
        last_chip,
        first_chip,
    )


def add_shard(state: StateDirectory, ledger: Ledger, staged: Shard, path: str, first_chip: int | None) -> None:
    """Call inside the transaction that commits the shard's chips."""
    move_into_place(staged.folder, state.buffer / path)
    row = (path, first_chip, staged.chips, staged.bytes, staged.checksum, time.time())
    ledger.execute("INSERT INTO shards VALUES (?, ?, ?, ?, ?, ?)", *row)


def sweep(state: StateDirectory, ledger: Ledger, group: Group) -> None:
    """Create the group if need be, and delete its shards that the ledger does not name."""
    for folder in (state.buffer, state.buffer / group):
        if not _is_whole(folder / "zarr.json"):
            write_files(folder, {"zarr.json": _EMPTY_GROUP})
    known = {row["path"] for row in ledger.rows("SELECT path FROM shards WHERE path GLOB ?", f"{group}/*")}
    for folder in (state.buffer / group).iterdir():
        if _SHARD_NAME.fullmatch(folder.name) and f"{group}/{folder.name}" not in known:
            remove(folder)


def _is_whole(metadata: Path) -> bool:
    return metadata.exists() and metadata.stat().st_size > 0
