"""What the page shows of the ledger and the buffer. Every query has a limit, so a year makes it no slower."""

import json
import zlib
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from stream_cssl.buffer.shards import Shard, ShardReader
from stream_cssl.buffer.store import shard_of
from stream_cssl.embedding.footprints import footprints
from stream_cssl.errors import DamagedDataError
from stream_cssl.pictures import thumbnails_of
from stream_cssl.serving.page.drawing import Chart
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger
from stream_cssl_connectors.faults import GDAL_ERRORS
from stream_cssl_connectors.grid import Grid

_SCENES_ON_THE_MAP, _RECENT_SHARDS, _RECENT_CHIPS, _CURVES, _QUARANTINED = 200, 6, 24, 6, 20


def scene_outlines(ledger: Ledger, layout: ChipLayout) -> list[tuple[str, Any]]:
    """The box around each recent scene's chips, oldest first."""
    newest = "SELECT item, crs, cells FROM scenes WHERE chips AND crs IS NOT NULL ORDER BY id DESC LIMIT ?"
    outlines = []
    for item, crs, packed in reversed(ledger.rows(newest, _SCENES_ON_THE_MAP)):
        cells = np.frombuffer(zlib.decompress(packed), "<i8").reshape(-1, 2)
        corners = Grid(crs, layout.resolution or 1, layout.size).bounds(np.stack([cells.min(0), cells.max(0)]))
        with suppress(*GDAL_ERRORS):
            outlines.append((item, footprints(crs, np.array([[*corners[:, :2].min(0), *corners[:, 2:].max(0)]]))[0]))
    return outlines


def recent_chips(state: StateDirectory, ledger: Ledger, layout: ChipLayout) -> list[tuple[int, bytes]]:
    """Ids and pictures, newest first."""
    rows = ledger.rows("SELECT * FROM shards WHERE first_chip > 0 ORDER BY first_chip DESC LIMIT ?", _RECENT_SHARDS)
    chips = []
    for row in rows:
        with suppress(DamagedDataError):
            for at, picture in _pictures(shard_of(state, row), layout, _RECENT_CHIPS // len(rows)):
                chips.append((row["first_chip"] + at, picture))
    return chips


@lru_cache(2 * _RECENT_SHARDS)
def _pictures(shard: Shard, layout: ChipLayout, count: int) -> list[tuple[int, bytes]]:
    reader = ShardReader(shard)
    places = sorted({(2 * number + 1) * shard.chips // (2 * count) for number in range(count)})
    chips = np.concatenate([reader.pixels(slice(at, at + 1)) for at in places])
    return list(zip(places, thumbnails_of(chips, layout.bands, layout.units), strict=True))


def charts(ledger: Ledger) -> dict[str, Chart]:
    rows = ledger.rows(
        "SELECT task, 1.0 * curves.step / steps, losses FROM curves JOIN tasks ON id = task "
        "WHERE task > (SELECT max(task) FROM curves) - ? ORDER BY task, curves.step",
        _CURVES,
    )
    terms: dict[str, dict[int, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for task, share, losses in rows:
        for term, loss in json.loads(losses).items():
            terms[term][task].append((share, loss))
    tasks = sorted({row[0] for row in rows})
    return {term: Chart.of(by_task, tasks) for term, by_task in terms.items()}


def latest_quarantined(ledger: Ledger) -> list[Any]:
    newest = "SELECT item, source, reason FROM scenes WHERE state = 'quarantined' ORDER BY id DESC LIMIT ?"
    return ledger.rows(newest, _QUARANTINED)
