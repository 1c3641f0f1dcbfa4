"""The GeoParquet table of embeddings, with a row a chip."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from numpy.typing import NDArray

from stream_cssl.embedding.footprints import footprints
from stream_cssl.registry.card import Card

MARK = b"stream_cssl"
_EDGES = ("xmin", "ymin", "xmax", "ymax")
_ROWS_PER_GROUP = 4096
_GEO = {
    "version": "1.1.0",
    "primary_column": "geometry",
    # Without a `crs`, GeoParquet means longitude and latitude.
    "columns": {
        "geometry": {
            "encoding": "WKB",
            "geometry_types": [],
            "covering": {"bbox": {edge: ["bbox", edge] for edge in _EDGES}},
        }
    },
}


@dataclass(frozen=True)
class Places:
    """Where and when some chips of one scene lie. Without a CRS, `bounds` are pixels."""

    source: str
    acquired: datetime | None
    crs: str | None
    bounds: NDArray[np.float64]
    ids: NDArray[np.int64] | None = None  # in the buffer


def schema_for(card: Card, thumbnails: bool) -> pa.Schema:
    columns = {
        "chip": pa.int64(),
        "source": pa.string(),
        "datetime": pa.timestamp("us", "UTC"),
        "version": pa.string(),
        "space": pa.string(),
        "embedding": pa.list_(pa.float32(), card.embedding_size),
        "crs": pa.string(),
        "bounds": pa.list_(pa.float64(), 4),
        "bbox": pa.struct(dict.fromkeys(_EDGES, pa.float64())),
        "geometry": pa.binary(),
    }
    columns |= {"thumbnail": pa.binary()} if thumbnails else {}
    return pa.schema(columns, {"geo": json.dumps(_GEO), MARK: "1"})


def rows_of(
    card: Card, places: Places, embeddings: NDArray[np.float32], thumbnails: list[bytes] | None = None
) -> pa.Table:
    schema, count = schema_for(card, thumbnails is not None), len(embeddings)
    shapes = footprints(places.crs, places.bounds) if places.crs else np.full(count, None)
    alike = {"source": places.source, "datetime": places.acquired, "crs": places.crs}
    alike |= {"version": card.version, "space": card.space}
    columns = {name: pa.repeat(pa.scalar(value, schema.field(name).type), count) for name, value in alike.items()}
    columns |= {
        "chip": np.arange(1, count + 1) if places.ids is None else places.ids,
        "embedding": pa.FixedSizeListArray.from_arrays(embeddings.ravel(), card.embedding_size),
        "bounds": pa.FixedSizeListArray.from_arrays(places.bounds.astype(float).ravel(), 4),
        "bbox": pa.StructArray.from_arrays(
            list(shapely.bounds(shapes).T), _EDGES, mask=pa.array(shapely.is_missing(shapes))
        ),
        "geometry": shapely.to_wkb(shapes),
        "thumbnail": thumbnails,
    }
    return pa.table(columns, schema)


def matrix_of(lists: pa.Array | pa.ChunkedArray) -> NDArray[np.floating]:
    whole = lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists
    return np.reshape(whole.flatten().to_numpy(), (len(whole), -1))


def read_geoparquet(file: Path) -> pa.Table:
    """Against the checksums that `write_geoparquet` gave its pages."""
    return pq.ParquetFile(file, page_checksum_verification=True).read()


def write_geoparquet(file: Path | IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Holds a few row groups at most, whatever the number of tables."""
    # Embeddings hardly compress, and trying would take most of the time.
    options = {
        "use_dictionary": ["source", "datetime", "version", "space", "crs"],
        "write_statistics": ["chip", "source", "datetime", *(f"bbox.{edge}" for edge in _EDGES)],
        "compression": dict.fromkeys(("chip", "geometry"), "zstd"),
    }
    with pq.ParquetWriter(file, schema, write_page_checksum=True, **options) as writer:
        waiting, rows = [], 0
        for table in tables:
            waiting.append(table)
            rows += len(table)
            if rows >= _ROWS_PER_GROUP:
                writer.write_table(pa.concat_tables(waiting).combine_chunks())
                waiting, rows = [], 0
        if rows:
            writer.write_table(pa.concat_tables(waiting).combine_chunks())
