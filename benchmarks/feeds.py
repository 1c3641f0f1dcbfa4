"""What a scene costs beyond its pixels: many small generated scenes through each kind of source.

python -m benchmarks.feeds --scenes 500 5000 [--kafka HOST:PORT]
"""

import argparse
import json
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import from_origin

import stream_cssl
from benchmarks.interfaces import measure

_CHIPS_PER_SCENE = 4


def write_scenes(folder: Path, count: int) -> None:
    random, items = np.random.default_rng(0), []
    place = {"crs": "EPSG:32633", "transform": from_origin(499_840, 5_120_000, 10, 10)}
    (folder / "files").mkdir()
    for number in range(count):
        path = folder / "files" / f"{number}.tif"
        with rasterio.open(path, "w", "GTiff", 128, 128, 3, dtype="uint8", **place) as file:
            file.write(random.integers(1, 255, (3, 128, 128), np.uint8))
        time = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=number)
        assets = {"image": {"href": str(path)}}
        items.append(
            {"type": "Feature", "id": path.stem, "properties": {"datetime": time.isoformat()}, "assets": assets}
        )
    (folder / "items.json").write_text(json.dumps({"type": "FeatureCollection", "features": items}))


def time_source(folder: Path, count: int, source: dict[str, object]) -> None:
    kind = source["type"]
    config = folder / f"{kind}.yaml"
    config.write_text(json.dumps({"state_dir": f"state-{kind}", "sources": [source]}))
    costs = {"publish": measure("publish", config, folder / "items.json")} if kind == "kafka" else {}
    costs["check"] = measure("check", config, "--out", folder / "check.png")
    costs |= {name: measure("ingest", config) for name in ("ingest", "again")}
    chips = len(stream_cssl.open_buffer(folder / f"state-{kind}"))
    if chips != count * _CHIPS_PER_SCENE:
        raise SystemExit(f"{kind} stored {chips} chips of {count * _CHIPS_PER_SCENE}")
    print(f"{kind}, {count} scenes: {'; '.join(f'{name} {cost}' for name, cost in costs.items())}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, nargs="+", default=[500])
    parser.add_argument("--kafka", help="a broker that creates topics on demand")
    arguments = parser.parse_args()
    for count in arguments.scenes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_scenes(folder, count)
            time_source(folder, count, {"type": "stac", "url": "items.json"})
            time_source(folder, count, {"type": "folder", "path": "files"})
            if arguments.kafka:
                topic = {"bootstrap_servers": arguments.kafka, "topic": folder.name, "allowed_folders": ["files"]}
                time_source(folder, count, {"type": "kafka", **topic})


if __name__ == "__main__":
    main()
