"""What runs in a reader for `check`: ingest's own cut, and what a person needs to judge it."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from stream_cssl.buffer.shards import ShardReader
from stream_cssl.daemon.reading import ReadJob, open_scene, stage
from stream_cssl.state.durable import remove
from stream_cssl.state.layout import ChipLayout
from stream_cssl_connectors.errors import printable
from stream_cssl_connectors.faults import read_with_retries
from stream_cssl_connectors.rasters import RasterFiles

EXAMPLES = 12
_CHIPS_FOR_STATISTICS = 256  # from each shard
PERCENTILES = (2, 50, 98)


@dataclass(frozen=True)
class BandReport:
    band: str
    asset: str | None
    file: str
    index: int
    scale: float
    offset: float
    rule: str
    nodata: float | None
    unit: str | None
    percentiles: list[float]  # of the clear pixels; empty if there are none


@dataclass(frozen=True)
class Preview:
    platform: str
    crs: str | None
    layout: ChipLayout
    bands: list[BandReport]
    mask: str | None
    cells: int
    chips: int
    bytes: int
    rejected: dict[str, int]
    kept_examples: list[NDArray[np.float32]]
    rejected_examples: list[tuple[str, NDArray[np.float32]]]


def preview_scene(job: ReadJob) -> Preview:
    try:
        return read_with_retries(job.source, lambda files: _preview(job, files))
    finally:
        remove(job.folder)


def _preview(job: ReadJob, files: RasterFiles) -> Preview:
    scene, cutter = open_scene(job, files)
    staged = stage(job, scene, cutter)
    examples, clear = [], []
    for shard, _ in staged.shards:
        reader, picks = ShardReader(shard), spread(shard.chips, _CHIPS_FOR_STATISTICS)
        pixels, valid = reader.pixels()[picks], reader.valid()[picks]
        examples += list(pixels[spread(len(pixels), EXAMPLES)])
        clear.append(pixels.transpose(1, 0, 2, 3)[:, valid][:, ::7])
    statistics = np.percentile(np.concatenate(clear, axis=1), PERCENTILES, axis=1).T.tolist() if clear else None
    blocks = [cutter.rejected_examples[at] for at in spread(len(cutter.rejected_examples), EXAMPLES)]
    per_block = -(-EXAMPLES // max(len(blocks), 1))
    rejects = ((reason, chip) for reason, cells in blocks for chip in cutter.unscreened(cells[:per_block]))
    return Preview(
        platform=scene.platform,
        crs=staged.crs,
        layout=staged.layout,
        bands=[
            BandReport(
                *(band.name, band.asset, printable(band.href), band.index),
                *(scaling.scale, scaling.offset, scaling.rule),
                nodata=None if band.nodata is None or np.isnan(band.nodata) else band.nodata,
                unit=band.unit,
                percentiles=statistics[at] if statistics else [],
            )
            for at, (band, scaling) in enumerate(zip(cutter.bands, cutter.scalings, strict=True))
        ],
        mask=staged.mask,
        cells=len(cutter.cells(job.source.region)),
        chips=staged.chips,
        bytes=staged.bytes,
        rejected={reason: count for reason, count in staged.rejected.items() if count},
        kept_examples=[examples[at] for at in spread(len(examples), EXAMPLES)],
        rejected_examples=list(islice(rejects, EXAMPLES)),
    )


def spread(count: int, most: int) -> list[int]:
    return [(2 * at + 1) * count // (2 * min(count, most)) for at in range(min(count, most))]
