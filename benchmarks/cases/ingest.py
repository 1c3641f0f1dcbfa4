"""Full-size scenes from nginx to every clear chip, compressed and on the disk."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio

from benchmarks.cases.case import Outcome, Setup, seconds_of
from benchmarks.cases.scenes import BANDS, CHIP, large_scene, write_config
from benchmarks.file_server import nginx

_SIDE, _SCENES = 10_980, 2
_REJECTED = [0, 1, 3, 8, 9, 10]


@dataclass(frozen=True)
class Ingest:
    sky: str
    delay: float
    unit = "scenes/s"

    def prepare(self, setup: Setup) -> None:
        large_scene(setup, _SIDE)

    @contextmanager
    def _served(self, setup: Setup) -> Iterator[tuple[Path, list[dict[str, Any]]]]:
        scene, items = large_scene(setup, _SIDE), []
        with (
            tempfile.TemporaryDirectory(dir=setup.folder) as name,
            nginx(Path(name), Path(name, "nginx"), self.delay) as url,
        ):
            for day in range(1, _SCENES * setup.scale + 1):
                Path(name, str(day)).symlink_to(scene)  # another URL, so that no cache has its bytes
                item = json.loads((scene / "item.json").read_text()) | {"id": f"scene-{day}"}
                item["properties"]["datetime"] = f"2026-03-{day:02d}T10:00:00Z"
                for key, asset in item["assets"].items():
                    asset["href"] = f"{url}/{day}/{f'{self.sky}.tif' if key == 'scl' else asset['href']}"
                items.append(item)
            yield Path(name), items

    def ours(self, setup: Setup) -> Outcome:
        from stream_cssl import open_buffer
        from stream_cssl.config.loading import load_config
        from stream_cssl.daemon.role import RoleContext, started

        with self._served(setup) as (folder, items):
            (folder / "items.json").write_text(json.dumps({"type": "FeatureCollection", "features": items}))
            chips = {"max_per_scene": 30_000, "resolution": 10}
            config = load_config(write_config(folder, "items.json", chips=chips, schedule={"backlog_chips": 10**7}))
            with started("ingest", config, RoleContext(until_idle=True)) as role:
                seconds = seconds_of(role.run)
            buffer = open_buffer(folder / "state")
            each = len(buffer) // len(items)
            spans = [slice(at, min(at + 512, each)) for at in range(0, each, 512)]
            total = sum(
                np.rint(buffer[span] * 1e4).sum(dtype=float, where=buffer.valid(span)[:, None]) for span in spans
            )
            return Outcome(len(items) / seconds, (len(buffer), total))

    def peer(self, setup: Setup) -> Outcome:
        import dask
        import dask.array
        import odc.stac
        import pystac
        import zarr
        from zarr.codecs import BloscCodec

        def as_chips(image: Any) -> Any:
            *lead, height, width = image.shape
            rows, columns = height // CHIP, width // CHIP
            tiles = image[..., : rows * CHIP, : columns * CHIP].reshape(*lead, rows, CHIP, columns, CHIP)
            return np.moveaxis(tiles, (-4, -2), (0, 1)).reshape(-1, *lead, CHIP, CHIP)

        def store(path: Path, mask: Any, *bands: Any) -> None:
            pixels = as_chips(np.concatenate(bands))
            valid = ~np.isin(as_chips(mask[0]), _REJECTED, kind="table") & pixels.all(axis=1)
            if (keep := valid.mean((1, 2)) >= 0.9).any():
                codec = BloscCodec(cname="lz4", clevel=5, shuffle="bitshuffle")
                for name, values in (("pixels", pixels[keep]), ("valid", valid[keep])):
                    zarr.create_array(path / name, data=values, chunks=(256, *values.shape[1:]), compressors=codec)

        def work() -> None:
            odc.stac.configure_rio(cloud_defaults=True)
            scenes, chunks = [pystac.Item.from_dict(item) for item in items], {"x": 2048, "y": 2048}
            cube = odc.stac.load(scenes, ["scl", *BANDS], resolution=10, chunks=chunks, groupby="time", dtype="uint16")
            blocks = [cube[band].data.to_delayed().ravel() for band in ("scl", *BANDS)]
            jobs = [
                dask.delayed(store)(folder / f"out/{at}", *block) for at, block in enumerate(zip(*blocks, strict=True))
            ]
            # More threads than cores hide the latency.
            dask.compute(jobs, scheduler="threads", num_workers=len(os.sched_getaffinity(0)) * (4 if self.delay else 1))
            os.sync()

        with self._served(setup) as (folder, items):
            os.sync()
            seconds = seconds_of(work)
            blocks: Any = ([zarr.load(block / name) for name in ("pixels", "valid")] for block in folder.glob("out/*"))
            stored = [pixels.sum((1, 2, 3), float, where=valid[:, None]) for pixels, valid in blocks]
            shutil.rmtree(folder / "out")
            return Outcome(len(items) / seconds, (sum(map(len, stored)), sum(map(np.sum, stored)) / len(items)))

    def check(self, ours: Any, peer: Any) -> None:
        """The number of chips, and the sum of a scene's valid pixels."""
        np.testing.assert_allclose(ours, peer, rtol=1e-9)

    def limit(self, setup: Setup) -> float:
        """Decoding every tile from the local disk, and nothing else."""
        scene = large_scene(setup, _SIDE)
        names = [asset["href"] for asset in json.loads((scene / "item.json").read_text())["assets"].values()]

        def decode(name: str) -> None:
            with rasterio.open(scene / name) as file:
                for _, window in file.block_windows():
                    file.read(1, window=window)

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads, rasterio.Env(GDAL_CACHEMAX=2**25):
            return _SCENES / seconds_of(lambda: list(threads.map(decode, sorted(names * _SCENES))))
