"""Small generated feeds, and the daemon's roles run on them in this process."""

import json
from copy import deepcopy
from dataclasses import asdict

import numpy as np
import rasterio
from rasterio.transform import from_origin

from stream_cssl import open_buffer
from stream_cssl.config.loading import load_config
from stream_cssl.daemon.role import RoleContext, started
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.scenes import quarantined
from stream_cssl.state.summary import summarise

# On the grid of 16 px chips at 10 m.
WEST, NORTH = 500_000, 5_120_000
RGB = ("red", "green", "blue")
JPEG_2000 = {"codec": "JP2", "reversible": True, "quality": 100, "blockxsize": 256, "blockysize": 256}
QUICK = {
    "chips": {"size": 16},
    "ingest": {"readers": 1},
    "schedule": {"min_chips": 32, "max_chips": 64},
    "encoder": {"backbone": "test_resnet", "weights": "none", "input_size": 32},
    "train": {"epochs": 1, "batch_size": 16, "projector_size": 32, "precision": "fp32"},
    "gate": {"enabled": False},  # a few steps on noise are better or worse by chance
    "serve": {"port": 0},
    "device": "cpu",
}


def write_raster(path, values, *, west=WEST, north=NORTH, resolution=10, crs="EPSG:32633", tags=None, **options):
    values = values[None] if values.ndim == 2 else values
    path.parent.mkdir(parents=True, exist_ok=True)
    profile = {"driver": "GTiff", "count": len(values), "height": values.shape[1], "width": values.shape[2]}
    if crs:
        profile |= {"crs": crs, "transform": from_origin(west, north, resolution, resolution)}
    with rasterio.open(path, "w", dtype=values.dtype, **(profile | options)) as file:
        file.write(values)
        for name, value in (tags or {}).items():
            setattr(file, name, value)
    return path


def digital_numbers(seed, size=128):
    """Three bands with structure at the scale of a chip, so that there is something to learn."""
    random = np.random.default_rng(seed)
    patches = random.integers(1200, 3000, (3, size // 8, size // 8)).repeat(8, 1).repeat(8, 2)
    return (patches + random.integers(0, 200, (3, size, size))).astype(np.uint16)


def tiles(image, size):
    """(bands, height, width) as chips, row by row"""
    bands, height, width = image.shape
    cut = image.reshape(bands, height // size, size, width // size, size).transpose(1, 3, 0, 2, 4)
    return cut.reshape(-1, bands, size, size)


class Feed:
    """A static catalogue and a config beside it. A default scene gives 64 chips."""

    def __init__(self, folder):
        self.folder, self.catalogue = folder, folder / "feed" / "catalog.json"
        self.config_file, self.state = folder / "config.yaml", StateDirectory(folder / "state")
        self.items = {}
        self.catalogue.parent.mkdir(parents=True)
        self.publish()
        self.configure()

    def add(self, name=None, values=None, *, day=None, scl=None, band_fields=None, properties=None, **raster):
        number = len(self.items) + 1
        name = name or f"scene-{number}"
        values = digital_numbers(number) if values is None else values
        fields = {"nodata": 0, "scale": 1e-4, "offset": -0.1} if band_fields is None else band_fields
        assets = {}
        for band, image in zip(RGB, values, strict=False):
            write_raster(self.catalogue.parent / str(number) / f"{band}.tif", image, **raster)
            assets[band] = {"href": f"./{number}/{band}.tif", "raster:bands": [fields]}
        if scl is not None:
            write_raster(self.catalogue.parent / str(number) / "scl.tif", scl, **(raster | {"resolution": 20}))
            assets["scl"] = {"href": f"./{number}/scl.tif"}
        when = {"datetime": f"2026-03-{day or number:02d}T10:00:00Z", "platform": "sentinel-2a"}
        item = {"type": "Feature", "stac_version": "1.0.0", "id": name, "links": [], "assets": assets}
        self.items[number] = item = item | {"properties": when | (properties or {})}
        self.publish()
        return item

    def message(self, name=None, base=None, **options):
        """A new item with absolute links."""
        item = deepcopy(self.add(name, **options))
        for asset in item["assets"].values():
            asset["href"] = f"{base or self.catalogue.parent}/{asset['href'][2:]}"
        return item

    def publish(self):
        for number, item in self.items.items():
            self._write(self.catalogue.parent / f"{number}.json", item)
        links = [{"rel": "item", "href": f"./{number}.json"} for number in self.items]
        self._write(self.catalogue, {"type": "Catalog", "id": "test", "links": links})

    def _write(self, path, document):
        path.with_suffix(".draft").write_text(json.dumps(document))
        path.with_suffix(".draft").replace(path)

    def configure(self, source=None, **sections):
        source = source or {}
        if "type" not in source:
            source = {"type": "stac", "url": "feed/catalog.json", "poll_every": "0.2s", **source}
        settings = {"state_dir": "state", "sources": [source], **QUICK}
        for name, given in sections.items():
            settings[name] = {**settings.get(name, {}), **given} if isinstance(given, dict) else given
        self.config_file.write_text(json.dumps(settings))

    @property
    def config(self):
        return load_config(self.config_file)

    def run(self, role, context=None):
        with started(role, self.config, context or RoleContext(until_idle=True)) as running:
            running.run()
        return self.status

    def ingest(self):
        return self.run("ingest")

    def learn(self):
        return self.run("learn")

    @property
    def status(self):
        with self.state.current_ledger() as ledger:
            return asdict(summarise(ledger))

    @property
    def buffer(self):
        return open_buffer(self.state.root)

    @property
    def reasons(self):
        with self.state.ledger() as ledger:
            return {scene["item"]: scene["reason"] for scene in quarantined(ledger)}

    def rows(self, sql):
        with self.state.ledger() as ledger:
            return [tuple(row) for row in ledger.rows(sql)]

    def card(self, version):
        return json.loads((self.state.encoders / version / "card.json").read_text())


def flip_a_bit(path, at=0.5):
    content = bytearray(path.read_bytes())
    content[int(at * (len(content) - 1))] ^= 1
    path.write_bytes(content)
