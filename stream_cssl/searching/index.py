"""The search index of one GeoParquet file. It lies beside the file, and is built again when that changes."""

import glob
import json
import logging
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from filelock import FileLock
from numpy.typing import NDArray

from stream_cssl.embedding.rows import matrix_of
from stream_cssl.errors import UserError
from stream_cssl.state.durable import move_into_place, remove, write_files

logger = logging.getLogger(__name__)

# A scan of one bit a dimension picks candidates, which 16-bit vectors then rank. It needs no graph and no clusters.
_KIND = "RR,RaBitQfs,Refine(SQfp16)"
_CANDIDATES_PER_MATCH, _FEWEST_CANDIDATES = 4, 200
_SEGMENT_VALUES = 2**25
_NEEDED = ("chip", "source", "datetime", "version", "space", "geometry", "embedding")


@dataclass(frozen=True)
class Segment:
    """Both parts are mapped into memory, not read."""

    vectors: Any
    rows: pa.Table
    space: str

    def nearest(self, query: NDArray[np.float32], count: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Cosine similarities to a unit vector, and their rows."""
        count = min(count, len(self.rows))
        effort = faiss.IndexRefineSearchParameters()
        effort.k_factor = max(_CANDIDATES_PER_MATCH, _FEWEST_CANDIDATES / count)
        distances, rows = self.vectors.search(query[None], count, params=effort)
        return 1 - distances[rows >= 0] / 2, rows[rows >= 0]


def stamp_of(file: Path) -> str:
    about = file.stat()
    return f"{about.st_size}-{about.st_mtime_ns}"


def open_index(file: Path) -> list[Segment]:
    if not (os.access(file.parent, os.W_OK) or _folder_for(file).is_dir()):
        with tempfile.TemporaryDirectory() as folder:
            _build(file, Path(folder))
            return _open(Path(folder))
    try:
        return _open(ensure_index(file))
    except (RuntimeError, OSError, pa.ArrowException):  # damaged, or another process has just replaced the file
        remove(_folder_for(file))
        return _open(ensure_index(file))


def ensure_index(file: Path) -> Path:
    if not (folder := _folder_for(file)).is_dir():
        with FileLock(file.with_name(f".{file.name}.lock")):
            while not (folder := _folder_for(file)).is_dir():
                for stale in file.parent.glob(f".{glob.escape(file.name)}.*.index"):
                    remove(stale)
                draft = file.with_name(f".{file.name}.draft.index")
                try:
                    _build(file, draft)
                    move_into_place(draft, folder)
                finally:
                    remove(draft)
    return folder


def _folder_for(file: Path) -> Path:
    return file.with_name(f".{file.name}.{stamp_of(file)}.index")


def _open(folder: Path) -> list[Segment]:
    segments = []
    for number in range(int((folder / "segments").read_text() or 0)):
        with pa.memory_map(str(folder / f"{number}.arrow")) as mapped:
            rows = pa.ipc.open_file(mapped).read_all()
        vectors = faiss.read_index(str(folder / f"{number}.faiss"), faiss.IO_FLAG_MMAP_IFC)
        segments.append(Segment(vectors, rows, rows["space"][0].as_py()))
    return segments


def _build(file: Path, folder: Path) -> None:
    try:
        with pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False) as table:
            names = table.schema_arrow.names
            _check_columns(file, table.schema_arrow)
            width = getattr(table.schema_arrow.field("embedding").type, "list_size", 1024)
            if table.metadata.num_rows * width > _SEGMENT_VALUES:
                logger.info("indexing %s, which is done once", file)
            count, wanted = 0, [name for name in (*_NEEDED, "thumbnail") if name in names]
            for count, batch in enumerate(table.iter_batches(_SEGMENT_VALUES // width, columns=wanted), start=1):
                vectors, rows = _segment(file, batch)
                write_files(folder, {f"{count - 1}.faiss": vectors, f"{count - 1}.arrow": rows})
    except (OSError, ValueError, pa.ArrowException, shapely.errors.ShapelyError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise UserError(f"{file} is damaged, or is not what `embed` writes; remove it, or embed again") from None
    write_files(folder, {"segments": str(count).encode()})


def _check_columns(file: Path, schema: pa.Schema) -> None:
    if missing := [name for name in _NEEDED if name not in schema.names]:
        raise UserError(f"{file} lacks the column {missing[0]}; keep {', '.join(_NEEDED)} as `embed` writes them")
    crs = json.loads((schema.metadata or {}).get(b"geo", "{}")).get("columns", {}).get("geometry", {}).get("crs")
    if crs and crs.get("id", {}).get("code") not in ("CRS84", 4326):
        raise UserError(f"{file} is not in longitude and latitude; save it in EPSG:4326")


def _segment(file: Path, batch: pa.RecordBatch) -> tuple[Any, Any]:
    if len(spaces := batch["space"].unique()) > 1:
        raise mixed_spaces({str(space): file for space in spaces})
    vectors = np.array(matrix_of(batch["embedding"]), np.float32)
    if not np.isfinite(vectors).all():
        raise ValueError
    faiss.normalize_L2(vectors)
    index = faiss.index_factory(vectors.shape[1], _KIND)
    index.train(vectors[:: len(vectors) // 4096 + 1])
    index.add(vectors)

    rows = batch.drop_columns("embedding")
    edges = shapely.bounds(shapely.from_wkb(batch["geometry"].to_numpy(zero_copy_only=False)))
    for name, values in zip(("west", "south", "east", "north"), edges.T, strict=True):
        rows = rows.append_column(name, pa.array(values))
    stream = pa.BufferOutputStream()
    with pa.ipc.new_file(stream, rows.schema) as writer:
        writer.write(rows)
    return faiss.serialize_index(index).data, stream.getvalue()


def mixed_spaces(files: dict[str, Path]) -> UserError:
    found = " and ".join(f"{space} (in {file})" for space, file in list(files.items())[:2])
    return UserError(f"the spaces {found} cannot be compared; search one, or embed again with one `space`")
