"""From saved parts to the file that was asked for."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from stream_cssl.embedding.parts import load_part
from stream_cssl.embedding.raster import write_raster
from stream_cssl.embedding.rows import MARK, schema_for, write_geoparquet
from stream_cssl.errors import UserError
from stream_cssl.registry.card import Card
from stream_cssl.state.durable import replacing
from stream_cssl_connectors.faults import GDAL_ERRORS
from stream_cssl_connectors.rasters import RasterFiles

_TABLES, _RASTERS = (".parquet", ".geoparquet"), (".tif", ".tiff")
_SCENE = "{scene}"


def is_raster(out: Path) -> bool:
    if out.suffix.lower() not in (*_TABLES, *_RASTERS) or (_SCENE in str(out) and out.suffix.lower() in _TABLES):
        raise UserError(f"{out}: name the output like chips.parquet, like scene.tif, or like 'maps/{_SCENE}.tif'")
    return out.suffix.lower() in _RASTERS


def raster_paths(out: Path, sources: Sequence[str]) -> dict[str, Path]:
    if len(sources) > 1 and _SCENE not in str(out):
        raise UserError(f"a raster holds one scene, and there are {len(sources)}; name it like 'maps/{_SCENE}.tif'")
    if len(set(sources)) < len(sources):
        raise UserError("two scenes have the same name, so their rasters would too; write a .parquet file")
    paths: dict[Path, str] = {}
    for source in sources:
        # A feed's name for a scene must not choose the folder.
        name = re.sub(r"[^\w-]+", "_", re.sub(r"(?i)\.(tiff?|jp2|png|jpe?g)$", "", source))[-80:].strip("_") or "scene"
        path = Path(str(out).replace(_SCENE, name))
        paths[Path(str(out).replace(_SCENE, f"{name}.{len(paths)}")) if path in paths else path] = source
    return {source: path for path, source in paths.items()}


def check_replaceable(path: Path) -> None:
    if not path.exists():
        return
    with suppress(OSError, pa.ArrowException, *GDAL_ERRORS), RasterFiles() as files:
        if (
            MARK.decode() in files.open(str(path)).tags()
            if is_raster(path)
            else MARK in (pq.read_schema(path).metadata or {})
        ):
            return
    raise UserError(f"{path} exists, and `embed` did not write it; remove it, or name another file")


def write_table(out: Path, card: Card, parts: Sequence[Path], thumbnails: bool, *, number: bool) -> None:
    """With `number`, chips count from 1. Otherwise they keep their ids in the buffer."""
    schema = schema_for(card, thumbnails)

    def tables() -> Iterator[pa.Table]:
        written = 0
        for table in map(load_part, parts):
            ids = pa.array(np.arange(written, written := written + len(table)) + 1)
            yield (table.set_column(0, "chip", ids) if number else table).cast(schema)

    with replacing(out) as draft:
        write_geoparquet(draft, schema, tables())


def write_scene_raster(out: Path, card: Card, source: str, parts: Sequence[Path]) -> bool:
    """False if the scene has no clear chip."""

    def tables() -> Iterator[pa.Table]:
        return filter(len, (load_part(part).filter(pc.field("source") == source) for part in parts))

    if next(tables(), None) is None:
        return False
    with replacing(out) as draft:
        write_raster(draft, card, tables)
    return True
