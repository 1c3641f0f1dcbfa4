"""Times search over a million embeddings, the server at 1 and 32 clients, and export.

python -m benchmarks.using [EMBEDDINGS]
"""

import io
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import requests

import stream_cssl
from benchmarks.cases.embed import publish_encoder
from benchmarks.interfaces import COMMAND, measure, report
from stream_cssl.embedding.rows import Places, matrix_of, rows_of, write_geoparquet
from stream_cssl.registry.files import read_card

_FILE_ROWS, _ACROSS = 16_384, 1000


def _tables(folder: Path, count: int) -> Iterator[pa.Table]:
    """Vectors near a space of 32 dimensions, on a grid of distinct places."""
    card, random = read_card(folder / "state/encoders/v0000"), np.random.default_rng(0)
    axes = random.standard_normal((32, card.embedding_size), np.float32)
    for start in range(0, count, _FILE_ROWS):
        ids = np.arange(start, min(start + _FILE_ROWS, count))
        vectors = random.standard_normal((len(ids), 32), np.float32) @ axes
        vectors += 3 * random.standard_normal(vectors.shape, np.float32)
        corners = np.column_stack([200_000 + ids % _ACROSS * 640.0, 1_000_000 + ids // _ACROSS * 640.0])
        yield rows_of(card, Places("scene", None, "EPSG:32633", np.hstack([corners, corners + 640]), ids + 1), vectors)


def _time_search(config: Path, count: int) -> None:
    kept, best = config.parent / "state/embeddings/current", []
    queries = matrix_of(next(_tables(config.parent, count))["embedding"])[:50]
    kept.mkdir(parents=True)
    for number, table in enumerate(_tables(config.parent, count)):
        write_geoparquet(kept / f"{number:012d}.parquet", table.schema, [table])
        vectors = matrix_of(table["embedding"])
        best.append(queries @ vectors.T / np.linalg.norm(vectors, axis=1))
    print("search, the first time, which indexes:", measure("search", config, "--chip", 1))
    print("search:", measure("search", config, "--chip", 2))
    truth = np.argpartition(-np.hstack(best), 10)[:, :10] + 1
    found = [[match.chip for match in stream_cssl.search(config, chip=chip + 1)] for chip in range(len(truth))]
    print("recall at 10:", np.mean([np.isin(*pair) for pair in zip(found, truth, strict=True)]))
    report("search(chip=)", lambda: stream_cssl.search(config, chip=count // 2), 20)


def _time_server(url: str) -> None:
    local, stream = threading.local(), io.BytesIO()
    np.save(stream, np.random.default_rng(0).random((3, 64, 64), np.float32) / 4)

    def ask(method: str, path: str) -> None:
        local.session = getattr(local, "session", None) or requests.Session()
        local.session.request(method, url + path, data=stream.getvalue() * (method == "POST")).raise_for_status()

    report("GET /v1/search?chip=", lambda: ask("GET", "/v1/search?chip=77"), 20)
    report("GET /v1/search?at=", lambda: ask("GET", "/v1/search?at=12.5,9.1"), 20)
    report("POST /v1/search", lambda: ask("POST", "/v1/search"), 20)
    for clients in (1, 32):
        with ThreadPoolExecutor(clients) as threads:
            began = time.perf_counter()
            list(threads.map(ask, ["POST"] * 640, ["/v1/embed"] * 640))
            print(f"/v1/embed, {clients} client(s): {640 / (time.perf_counter() - began):.0f} chips a second")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        config = publish_encoder(Path(name), "auto")
        _time_search(config, int(sys.argv[1]) if sys.argv[1:] else 10**6)
        with subprocess.Popen([*COMMAND, "serve", config], stderr=subprocess.PIPE, text=True) as server:
            try:
                _time_server(
                    next(url for line in server.stderr or () for url in re.findall(r"listening on (\S+)", line))
                )
            finally:
                server.terminate()
        for kind in ("timm", "onnx"):
            print(f"export, {kind}:", measure("export", config, "--format", kind, "--out", Path(name, kind)))


if __name__ == "__main__":
    main()
