"""What runs in a reader process: one scene in, staged shards out."""

import multiprocessing
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stream_cssl.buffer.commit import StagedScene
from stream_cssl.buffer.shards import chips_per_shard, write_shard
from stream_cssl.daemon.stopping import die_with_parent
from stream_cssl.state.durable import remove
from stream_cssl.state.layout import ChipLayout
from stream_cssl_connectors.cutting import ChipCutter, Chips, grid_for
from stream_cssl_connectors.faults import read_with_retries
from stream_cssl_connectors.rasters import RasterFiles, gdal_environment
from stream_cssl_connectors.scene import Scene
from stream_cssl_connectors.settings import ChipSettings
from stream_cssl_connectors.source import SourceSettings


@dataclass(frozen=True)
class ReadJob:
    source: SourceSettings
    payload: bytes
    chips: ChipSettings
    resolution: float | None
    limit: int
    folder: Path


def start_reader() -> None:
    # The default action ends a reader that is stuck inside GDAL, where a Python handler would never run.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    die_with_parent(signal.SIGKILL)
    # Blosc makes a multiprocessing lock. Under spawn that is a named semaphore, which every recycled reader would leak.
    multiprocessing.set_start_method("fork", force=True)


def read_scene(job: ReadJob) -> StagedScene:
    scene = job.source.describe(job.payload, job.chips.bands)
    return read_with_retries(scene, lambda: _stage(job, scene))


def _stage(job: ReadJob, scene: Scene) -> StagedScene:
    remove(job.folder)
    settings = job.chips
    with gdal_environment(), RasterFiles() as files:
        grid = grid_for([files.open(band.href) for band in scene.bands], settings.size, job.resolution)
        cutter = ChipCutter(files, scene.bands, scene.mask, grid, settings.min_clear)
        layout = ChipLayout(settings.bands, tuple(str(band.unit) for band in cutter.bands), grid.size, grid.resolution)
        # Seeded by the day, not the item, so that a reprocessing samples the same places and adds nothing.
        seed = f"{settings.seed}/{scene.platform}/{scene.acquired:%Y-%m-%d}"
        blocks = cutter.cut(cutter.cells(scene.area), job.limit, seed)
        shards = [
            (write_shard(job.folder / str(number), chips.pixels, chips.valid, layout), chips.cells)
            for number, chips in enumerate(_regrouped(blocks, chips_per_shard(len(layout.bands), layout.size)))
        ]
    assert grid.crs is not None
    return StagedScene(
        platform=scene.platform,
        acquired_at=scene.acquired.timestamp(),
        crs=grid.crs.to_string(),
        layout=layout,
        scaling={
            band: {"scale": scaling.scale, "offset": scaling.offset, "rule": scaling.rule}
            for band, scaling in zip(layout.bands, cutter.scalings, strict=True)
        },
        mask=scene.mask.kind if scene.mask else None,
        shards=shards,
        rejected=dict(cutter.rejected),
    )


def _regrouped(blocks: Iterator[Chips], count: int) -> Iterator[Chips]:
    waiting: list[Chips] = []
    for block in blocks:
        while block:
            room = count - sum(map(len, waiting))
            waiting.append(block.take(slice(room)))
            if len(block) >= room:
                full, waiting = Chips.joined(waiting), []
                yield full
            block = block.take(slice(room, None))
    if waiting:
        yield Chips.joined(waiting)
