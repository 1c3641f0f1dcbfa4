"""Reading all that is stored, against its checksums."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow as pa

from stream_cssl.buffer.shards import Shard, ShardReader
from stream_cssl.buffer.store import shard_of
from stream_cssl.embedding.rows import read_geoparquet
from stream_cssl.errors import DamagedDataError, UserError
from stream_cssl.registry.card import MODEL_FILE, TRAINING_FILE
from stream_cssl.registry.shelf import Shelf
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import check_file
from stream_cssl.state.ledger import Ledger


def named_files(state: StateDirectory, ledger: Ledger) -> dict[Path, Callable[[], None]]:
    """Each file or folder that the ledger names, with the check of it. Call inside a transaction."""
    checks: dict[Path, Callable[[], None]] = {}
    for row in ledger.rows("SELECT * FROM shards"):
        checks[state.buffer / row["path"]] = partial(_check_shard, shard_of(state, row))
    for (text,) in ledger.rows("SELECT checkpoint FROM tasks WHERE state = 'waiting' AND checkpoint IS NOT NULL"):
        record = json.loads(text)
        path = state.checkpoints / record["file"]
        checks[path] = partial(_check_checkpoint, path, record["checksum"])
    shelf = Shelf.of_ledger(state, ledger)
    return checks | {shelf.folder / name: partial(_check_version, shelf, name) for name in shelf.versions}


def kept_embeddings(state: StateDirectory) -> Iterator[Path]:
    return (file for file in state.embeddings.glob("*/[0-9]*.parquet") if not file.parent.is_symlink())


def verify(state: StateDirectory, progress: Callable[[int, int], None]) -> tuple[int, list[str]]:
    """How many things were checked, and what is wrong."""
    if not state.ledger_file.exists():
        raise UserError(f"{state.root} holds no ledger.sqlite; check `state_dir`, or restore it from a backup")
    with state.current_ledger() as ledger:
        if (finding := ledger.value("PRAGMA integrity_check(1)")) != "ok":
            return 1, [f"{state.ledger_file} is damaged ({finding}); restore the state directory from a backup"]
        with ledger.transaction(writes=False):
            checks = named_files(state, ledger)
        embeddings = {file: partial(_check_embeddings, file) for file in kept_embeddings(state)}
        problems = {}
        for done, (path, check) in enumerate((checks | embeddings).items(), start=1):
            try:
                check()
            except (DamagedDataError, OSError) as error:
                problems[path] = str(error)
            progress(done, len(checks) + len(embeddings))
        with ledger.transaction(writes=False):  # what the daemon has removed meanwhile is no damage
            still_wanted = named_files(state, ledger) | embeddings
    return 1 + len(checks) + len(embeddings), [text for path, text in problems.items() if path in still_wanted]


def _check_shard(shard: Shard) -> None:
    try:
        reader = ShardReader(shard)
        reader.pixels()
        reader.valid()
    except DamagedDataError as error:
        cause = f"the shard {shard.folder} is damaged" if shard.folder.exists() else f"{shard.folder} is missing"
        raise DamagedDataError(f"{cause}; training skips it, unless you restore it from a backup") from error


def _check_checkpoint(path: Path, expected: str) -> None:
    try:
        check_file(path, expected)
    except DamagedDataError:
        raise DamagedDataError(f"{path} is missing or damaged; its task will start again by itself") from None


def _check_version(shelf: Shelf, name: str) -> None:
    card = shelf.card(name)
    check_file(shelf.folder / name / MODEL_FILE, card.checksum)
    check_file(shelf.folder / name / TRAINING_FILE, card.training_checksum)


def _check_embeddings(file: Path) -> None:
    try:
        with suppress(FileNotFoundError):
            read_geoparquet(file)
    except (OSError, pa.ArrowException):
        raise DamagedDataError(
            f"{file} is damaged; restore it, or delete its folder to embed the buffer again"
        ) from None
