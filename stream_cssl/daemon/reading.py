"""What runs in a reader process: one scene in, staged shards out."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from stream_cssl.buffer.commit import StagedScene
from stream_cssl.buffer.shards import Shard, chips_per_shard, write_shard
from stream_cssl.state.durable import remove
from stream_cssl.state.layout import ChipLayout
from stream_cssl_connectors.cutting import ChipCutter, Chips
from stream_cssl_connectors.faults import read_with_retries
from stream_cssl_connectors.grid import Cells
from stream_cssl_connectors.rasters import RasterFiles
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


def read_scene(job: ReadJob) -> StagedScene:
    return read_with_retries(job.source, lambda files: stage(job, *open_scene(job, files)))


def open_scene(job: ReadJob, files: RasterFiles) -> tuple[Scene, ChipCutter]:
    settings = job.chips
    scene = job.source.describe(job.payload, settings.bands, files)
    return scene, ChipCutter.of_scene(scene, files, settings.size, job.resolution, settings.min_clear, cut_outs=False)


def stage(job: ReadJob, scene: Scene, cutter: ChipCutter) -> StagedScene:
    remove(job.folder)
    settings, grid = job.chips, cutter.grid
    units = tuple(str(band.unit) for band in cutter.bands)
    layout = ChipLayout(settings.bands, units, grid.size, grid.resolution if grid.crs else job.resolution)
    # Seeded by the day, not the item, so that a reprocessing samples the same places and adds nothing.
    seed = f"{settings.seed}/{scene.fingerprint or f'{scene.platform}/{scene.acquired:%Y-%m-%d}'}"
    blocks = cutter.cut(cutter.cells(job.source.region), job.limit, seed)
    shards: list[tuple[Future[Shard], Cells]] = []
    # One shard is compressed and synced while the next is cut.
    with ThreadPoolExecutor(1) as writer:
        for number, chips in enumerate(_regrouped(blocks, chips_per_shard(len(layout.bands), layout.size))):
            if shards:
                shards[-1][0].result()
            folder = job.folder / str(number)
            shards.append((writer.submit(write_shard, folder, chips.pixels, chips.valid, layout), chips.cells))
    return StagedScene(
        platform=scene.platform,
        acquired_at=scene.acquired.timestamp(),
        fingerprint=scene.fingerprint,
        crs=grid.crs.to_string() if grid.crs else None,
        layout=layout,
        scaling={
            band: {"scale": scaling.scale, "offset": scaling.offset, "rule": scaling.rule}
            for band, scaling in zip(layout.bands, cutter.scalings, strict=True)
        },
        mask=scene.mask.kind if scene.mask else None,
        shards=[(shard.result(), cells) for shard, cells in shards],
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
