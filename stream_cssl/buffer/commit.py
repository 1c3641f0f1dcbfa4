"""Committing a scene's staged chips: all of them or none, and none twice."""

import json
import zlib
from dataclasses import dataclass

import numpy as np

from stream_cssl.buffer.shards import Shard, ShardReader, write_shard
from stream_cssl.buffer.store import add_shard
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger
from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.grid import Cells, held_out
from stream_cssl_connectors.sensors import pass_tolerance


@dataclass
class StagedScene:
    """A scene that a reader has cut and written to the staging folder."""

    platform: str
    acquired_at: float
    crs: str
    layout: ChipLayout
    scaling: dict[str, dict[str, object]]
    mask: str | None
    shards: list[tuple[Shard, Cells]]
    rejected: dict[str, int]

    @property
    def chips(self) -> int:
        return sum(shard.chips for shard, _ in self.shards)

    @property
    def bytes(self) -> int:
        return sum(shard.bytes for shard, _ in self.shards)


def check_units(ledger: Ledger, scene: StagedScene) -> None:
    layout = ChipLayout.read(ledger) or scene.layout
    for band, held, offered in zip(layout.bands, layout.units, scene.layout.units, strict=True):
        if held != offered:
            raise UnusableSceneError(
                f"its {band} is in {offered} units, but the buffer holds {held}; convert it with the source's `scale` "
                "and `unit`, or give this feed its own `state_dir`"
            )


def drop_duplicates(ledger: Ledger, scene: StagedScene) -> None:
    """Remove the cells that the same pass has already given, as a reprocessing or an overlapping tile would."""
    earlier = ledger.rows(
        "SELECT cells FROM scenes WHERE platform = ? AND pass_at = ? AND crs = ?",
        scene.platform,
        _pass_time(ledger, scene),
        scene.crs,
    )
    if not earlier:
        return
    known = _keys(np.concatenate([np.frombuffer(zlib.decompress(row[0]), "<i8").reshape(-1, 2) for row in earlier]))
    offered, remaining = scene.chips, []
    for shard, cells in scene.shards:
        new = ~np.isin(_keys(cells), known)
        if new.all():
            remaining.append((shard, cells))
        elif new.any():
            reader, folder = ShardReader(shard), shard.folder.with_name(f"{shard.folder.name}-new")
            remaining.append((write_shard(folder, reader.pixels()[new], reader.valid()[new], scene.layout), cells[new]))
    scene.shards = remaining
    scene.rejected["duplicate"] = scene.rejected.get("duplicate", 0) + offered - scene.chips


def commit_scene(state: StateDirectory, ledger: Ledger, scene_id: int, scene: StagedScene) -> None:
    """Call inside a transaction."""
    for shard, cells in scene.shards:
        first_chip = ledger.total("chips_stored") + 1
        add_shard(state, ledger, shard, f"chips/{first_chip:012d}", first_chip)
        ids = np.arange(first_chip, first_chip + shard.chips)
        rows = np.column_stack([ids, np.full_like(ids, scene_id), cells, held_out(cells)])
        ledger.execute_many("INSERT INTO chips VALUES (?, ?, ?, ?, ?)", rows.tolist())
        ledger.count("chips_stored", shard.chips)
    ledger.count("feed_bytes", scene.bytes)
    for reason, chips in scene.rejected.items():
        ledger.count("chips_rejected", chips, reason)
    if scene.shards and ChipLayout.read(ledger) is None:
        scene.layout.write(ledger)
    ledger.execute(
        "UPDATE scenes SET state = 'stored', reason = NULL, payload = NULL, platform = ?, pass_at = ?, crs = ?, "
        "scaling = ?, mask = ?, chips = ?, cells = ? WHERE id = ?",
        scene.platform,
        _pass_time(ledger, scene),
        scene.crs,
        json.dumps(scene.scaling),
        scene.mask,
        scene.chips,
        zlib.compress(b"".join(cells.astype("<i8").tobytes() for _, cells in scene.shards)),
        scene_id,
    )
    ledger.set_fact("newest_scene_at", max(ledger.fact("newest_scene_at") or 0, scene.acquired_at))


def _pass_time(ledger: Ledger, scene: StagedScene) -> float:
    tolerance = pass_tolerance(scene.platform).total_seconds()
    known = ledger.value(
        "SELECT min(pass_at) FROM scenes WHERE platform = ? AND pass_at BETWEEN ? AND ?",
        scene.platform,
        scene.acquired_at - tolerance,
        scene.acquired_at + tolerance,
    )
    return scene.acquired_at if known is None else float(known)


def _keys(cells: Cells) -> Cells:
    return cells[:, 0] * 2**32 + cells[:, 1]
