"""The buffer's shards as pieces to embed."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from stream_cssl.buffer.shards import Shard, ShardReader
from stream_cssl.buffer.store import feed_shards, shard_of
from stream_cssl.embedding.rows import Places
from stream_cssl.errors import DamagedDataError, UserError
from stream_cssl.registry.card import Card
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger
from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.grid import Grid


@dataclass(frozen=True)
class ShardPiece:
    state: StateDirectory
    shard: Shard
    first_chip: int
    source: str
    loaded: tuple[NDArray[np.float32], Places] | UnusableSceneError | None = None

    @property
    def key(self) -> object:
        return self.shard

    @property
    def cells(self) -> int:
        return self.shard.chips

    def portable(self) -> "ShardPiece":
        try:
            return replace(self, loaded=self.read())
        except UnusableSceneError as error:
            return replace(self, loaded=error)

    def read(self, chips: slice = slice(None)) -> tuple[NDArray[np.float32], Places]:
        if isinstance(self.loaded, Exception):
            raise self.loaded
        if self.loaded:
            return self.loaded
        ids = np.arange(self.first_chip, self.first_chip + self.shard.chips)[chips]
        with self.state.ledger() as ledger, ledger.transaction(writes=False):
            places = _places(ledger, ids)
        try:
            return ShardReader(self.shard).pixels(chips), places
        except DamagedDataError as error:
            raise UnusableSceneError(str(error)) from None


def _places(ledger: Ledger, ids: NDArray[np.int64]) -> Places:
    rows = ledger.rows("SELECT * FROM chips WHERE id BETWEEN ? AND ? ORDER BY id", int(ids[0]), int(ids[-1]))
    if not (rows and (layout := ChipLayout.read(ledger))):
        raise UnusableSceneError("the daemon evicted its chips meanwhile")
    item, acquired_at, fingerprint, crs = ledger.rows(
        "SELECT item, acquired_at, fingerprint, crs FROM scenes WHERE id = ?", rows[0]["scene"]
    )[0]
    cells = np.array([(row["cell_column"], row["cell_row"]) for row in rows])
    bounds = Grid(crs, layout.resolution or 1, layout.size).bounds_or_pixels(cells)
    return Places(item, None if fingerprint else datetime.fromtimestamp(acquired_at, UTC), crs, bounds, ids)


def shard_pieces(state: StateDirectory, first_chip: int = 0, last_chip: int = 2**62) -> list[ShardPiece]:
    name_of = "SELECT item FROM chips JOIN scenes ON scenes.id = scene WHERE chips.id = ?"
    with state.ledger() as ledger, ledger.transaction(writes=False):
        return [
            ShardPiece(state, shard_of(state, row), row["first_chip"], ledger.value(name_of, row["first_chip"]))
            for row in feed_shards(ledger, first_chip, last_chip)
        ]


def buffered_chip(state: StateDirectory, chip: int) -> tuple[NDArray[np.float32], Places] | None:
    for piece in shard_pieces(state, chip, chip):
        return piece.read(slice(chip - piece.first_chip, chip - piece.first_chip + 1))
    return None


def check_reads_the_buffer(card: Card, state: StateDirectory) -> None:
    with state.ledger() as ledger:
        layout = ChipLayout.read(ledger)
    if layout is None:
        raise UserError("the buffer is empty; fill it with `stream-cssl ingest`")
    if not card.takes(layout):
        raise UserError(f"{card.version} was made for other bands, units or chips than the buffer's; name a later one")
