"""Committing a scene's staged chips: all of them or none, and none twice."""

import json
import zlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from rasterio.crs import CRS

from stream_cssl.buffer.shards import Shard, ShardReader, write_shard
from stream_cssl.buffer.store import add_shard
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger
from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.faults import GDAL_ERRORS
from stream_cssl_connectors.grid import Cells, Grid, held_out
from stream_cssl_connectors.sensors import pass_tolerance


@dataclass
class StagedScene:
    """A scene that a reader has cut and written to the staging folder."""

    platform: str
    acquired_at: float
    fingerprint: str | None
    crs: str | None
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

    @property
    def clear_share(self) -> float:
        clear = self.chips + self.rejected.get("duplicate", 0)
        return clear / max(clear + self.rejected.get("masked", 0), 1)


def refuse_other_units(buffer: ChipLayout | None, scene: ChipLayout) -> None:
    for band, held, offered in zip(scene.bands, (buffer or scene).units, scene.units, strict=True):
        if held != offered:
            raise UnusableSceneError(
                f"its {band} is in {offered} units, but the buffer holds {held}; convert it with the source's `scale` "
                "and `unit`, or give this feed its own `state_dir`"
            )


def drop_duplicates(ledger: Ledger, scene: StagedScene) -> None:
    """Remove the cells that the same pass has already given, as a reprocessing or an overlapping tile would."""
    if scene.fingerprint:
        earlier = ledger.rows("SELECT crs, cells FROM scenes WHERE fingerprint = ? AND chips", scene.fingerprint)
    else:
        same_pass = "SELECT crs, cells FROM scenes WHERE platform = ? AND pass_at = ? AND fingerprint IS NULL AND chips"
        earlier = ledger.rows(same_pass, scene.platform, _pass_time(ledger, scene))
    if not earlier:
        return
    known: dict[str | None, list[Cells]] = defaultdict(list)
    for crs, packed in earlier:
        known[crs].append(_keys(np.frombuffer(zlib.decompress(packed), "<i8").reshape(-1, 2)))
    offered, remaining = scene.chips, []
    for shard, cells in scene.shards:
        given = [np.isin(_keys(_cells_in(crs, scene, cells)), np.concatenate(keys)) for crs, keys in known.items()]
        new = ~np.any(given, axis=0)
        if new.all():
            remaining.append((shard, cells))
        elif new.any():
            reader, folder = ShardReader(shard), shard.folder.with_name(f"{shard.folder.name}-new")
            remaining.append((write_shard(folder, reader.pixels()[new], reader.valid()[new], scene.layout), cells[new]))
    scene.shards = remaining
    scene.rejected["duplicate"] = scene.rejected.get("duplicate", 0) + offered - scene.chips


def _cells_in(crs: str | None, scene: StagedScene, cells: Cells) -> Cells:
    """The cells of another CRS that hold these cells' centres. Neighbouring tiles overlap across UTM zones too."""
    resolution = scene.layout.resolution
    if crs == scene.crs or not (crs and scene.crs and resolution):
        return cells
    grid = Grid(CRS.from_user_input(scene.crs), resolution, scene.layout.size)
    try:
        with np.errstate(invalid="ignore"):
            return grid.cells_at(grid.centres_in(crs, cells))
    except GDAL_ERRORS:  # too far away for that projection
        return np.full_like(cells, -(2**30))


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
    layout = ChipLayout.read(ledger)
    if scene.shards and (layout is None or layout.resolution is None):
        scene.layout.write(ledger)
    ledger.execute(
        "UPDATE scenes SET state = 'stored', reason = NULL, payload = NULL, platform = ?, acquired_at = ?, "
        "pass_at = ?, fingerprint = ?, crs = ?, scaling = ?, mask = ?, clear_share = ?, chips = ?, cells = ? "
        "WHERE id = ?",
        scene.platform,
        scene.acquired_at,
        _pass_time(ledger, scene),
        scene.fingerprint,
        scene.crs,
        json.dumps(scene.scaling),
        scene.mask,
        scene.clear_share,
        scene.chips,
        zlib.compress(b"".join(cells.astype("<i8").tobytes() for _, cells in scene.shards)),
        scene_id,
    )
    ledger.set_fact("newest_scene_at", max(ledger.fact("newest_scene_at") or 0, scene.acquired_at))


def _pass_time(ledger: Ledger, scene: StagedScene) -> float:
    if scene.fingerprint:
        return scene.acquired_at
    tolerance = pass_tolerance(scene.platform).total_seconds()
    known = ledger.value(
        "SELECT min(pass_at) FROM scenes WHERE platform = ? AND pass_at BETWEEN ? AND ? AND fingerprint IS NULL",
        scene.platform,
        scene.acquired_at - tolerance,
        scene.acquired_at + tolerance,
    )
    return scene.acquired_at if known is None else float(known)


def _keys(cells: Cells) -> Cells:
    return cells[:, 0] * 2**32 + cells[:, 1]
