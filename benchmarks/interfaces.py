"""Times the CLI, the Python API and the HTTP API on a full-size scene.

python -m benchmarks.interfaces SMALL_ITEM.json
"""

import io
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import rasterio
import requests

import stream_cssl
from benchmarks.full_scene import write_full_scene

COMMAND = [sys.executable, "-m", "stream_cssl"]


def report(name: str, work: Callable[[], object], repeats: int) -> None:
    work()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - began))
    print(f"{name}: median {statistics.median(times):.1f} ms ({min(times):.1f} to {max(times):.1f})", flush=True)


def measure(*arguments: object) -> str:
    """A command's time, and the peak memory of all its processes together."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{arguments} failed")
    return f"{time.perf_counter() - began:.1f} s, {peak / 1e6:.0f} MB"


def ingest(folder: Path, item: Path, max_per_scene: int) -> Path:
    config = folder / f"{max_per_scene}.yaml"
    settings = {
        "state_dir": f"state-{max_per_scene}",
        "sources": [{"type": "stac", "url": str(item)}],
        "chips": {"max_per_scene": max_per_scene},
        "serve": {"port": 0},
    }
    config.write_text(json.dumps(settings))
    cost, chips = measure("ingest", config), len(stream_cssl.open_buffer(folder / f"state-{max_per_scene}"))
    print(f"ingest: {chips} chips in {cost}", flush=True)
    return config


def time_http(config: Path, item: Path) -> None:
    chips = stream_cssl.open_buffer(config.parent / f"state-{config.stem}")[:256]
    with subprocess.Popen([*COMMAND, "run", config], stderr=subprocess.PIPE, text=True) as daemon:
        try:
            began, log = time.perf_counter(), ""
            for line in daemon.stderr or ():
                log += line
                if "now serving" in line:
                    break
            print(f"run, until the starting weights serve: {time.perf_counter() - began:.1f} s")
            (url,) = re.findall(r"listening on (\S+)", log)
            session = requests.Session()

            def embed(body: bytes, query: str = "", post: Callable[..., requests.Response] = session.post) -> None:
                post(f"{url}/v1/embed?{query}", body).raise_for_status()

            one, many, raster = _npy(chips[0]), _npy(chips), _geotiff(item)
            report("embed, 1 chip", lambda: embed(one), 50)
            report("embed, 256 chips", lambda: embed(many), 5)
            report("embed, GeoTIFF of 1024 px", lambda: embed(raster, "bands=red,green,blue&scale=0.0001"), 5)
            with ThreadPoolExecutor(32) as clients:
                report(
                    "embed, 32 clients",
                    lambda: list(clients.map(embed, [one] * 32, [""] * 32, [requests.post] * 32)),
                    5,
                )
            report("metrics", lambda: session.get(f"{url}/metrics").raise_for_status(), 50)
        finally:
            daemon.terminate()


def _npy(chips: object) -> bytes:
    stream = io.BytesIO()
    np.save(stream, np.asarray(chips))
    return stream.getvalue()


def _geotiff(item: Path) -> bytes:
    assets = json.loads(item.read_text())["assets"]
    with rasterio.MemoryFile() as memory:
        with rasterio.open(item.parent / assets["red"]["href"]) as red:
            profile = red.profile | {"count": 3, "width": 1024, "height": 1024}
        with memory.open(**profile) as stacked:
            for index, band in enumerate(("red", "green", "blue"), start=1):
                with rasterio.open(item.parent / assets[band]["href"]) as file:
                    stacked.write(file.read(1, window=((0, 1024), (0, 1024))), index)
        return bytes(memory.read())


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        item = write_full_scene(Path(sys.argv[1]), folder / "scene")
        sampled, _, whole = (ingest(folder, item, chips) for chips in (1024, 10_240, 30_000))
        report("--help", lambda: subprocess.check_output([*COMMAND, "--help"]), 5)
        report("status", lambda: subprocess.check_output([*COMMAND, "status", whole]), 5)
        buffer, random = stream_cssl.open_buffer(folder / "state-30000"), np.random.default_rng(0)
        report("buffer[i]", lambda: buffer[random.integers(len(buffer))], 500)
        report("buffer[:10000]", lambda: buffer[:10_000], 3)
        time_http(sampled, item)


if __name__ == "__main__":
    main()
