"""A scene on the disk to a file of embeddings, by ResNet-18 at the default 128 px. Loading the model counts."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import rasterio
import timm
import torch
from safetensors.torch import load_file
from torch.utils.data import DataLoader

from benchmarks.cases.case import Outcome, Setup, forward_flops, peak_flops, seconds_of
from benchmarks.cases.scenes import BANDS, CHIP, large_scene, write_config
from stream_cssl.embedding.api import embed
from stream_cssl.embedding.rows import matrix_of
from stream_cssl.learning.backbones import random_backbone
from stream_cssl.learning.encoder import Encoder
from stream_cssl.registry.card import Lineage, Normalisation
from stream_cssl.registry.files import Provenance
from stream_cssl.registry.versions import StagedVersion
from stream_cssl.state.directory import StateDirectory

MEAN, STD, SIZE = 0.1, 0.05, 128
_WINDOW = 1024


def publish_encoder(folder: Path, device: str) -> Path:
    """Writes a config and a state directory that serves seeded random weights."""
    state, statistics = StateDirectory(folder / "state"), Normalisation(mean=(MEAN,) * 3, std=(STD,) * 3)
    if not state.root.exists():
        state.prepare()
        torch.manual_seed(0)
        encoder = Encoder(random_backbone("resnet18", 3, SIZE), statistics.mean, statistics.std, SIZE)
        about = {"bands": BANDS, "units": ("reflectance",) * 3, "chip_size": CHIP, "resolution": 10, "weights": None}
        lineage = Lineage.model_validate(
            about | {"backbone": "resnet18", "input_size": SIZE, "normalisation": statistics}
        )
        with state.ledger() as ledger, ledger.transaction():
            StagedVersion.write(state, ledger, encoder, lineage, Provenance()).publish(state, ledger)
    return write_config(folder, str(folder), device=device, serve={"port": 0}, chips={"min_clear": 1})


class _Windows(torch.utils.data.Dataset[Any]):
    """A window of the files' own tile size at a time, which is much faster than a chip at a time."""

    def __init__(self, scene: Path, side: int) -> None:
        assets = json.loads((scene / "item.json").read_text())["assets"]
        self._paths, self._side = [scene / assets[band]["href"] for band in BANDS], side // CHIP * CHIP
        self._corners = [(y, x) for y in range(0, self._side, _WINDOW) for x in range(0, self._side, _WINDOW)]

    def __len__(self) -> int:
        return len(self._corners)

    def __getitem__(self, index: int) -> Any:
        window, bands = [(start, min(start + _WINDOW, self._side)) for start in self._corners[index]], []
        for path in self._paths:
            with rasterio.open(path) as file:
                bands.append(file.read(1, window=tuple(window), out_dtype="float32"))
        chips = (
            torch.from_numpy(np.stack(bands)).unfold(1, CHIP, CHIP).unfold(2, CHIP, CHIP).flatten(1, 2).transpose(0, 1)
        )
        return (chips[chips.flatten(1).all(1)] * 1e-4 - MEAN) / STD


@dataclass(frozen=True)
class Embed:
    unit = "chips/s"

    def _side(self, setup: Setup) -> int:
        return 10_980 if setup.device == "cuda" or setup.scale > 1 else 3456

    def prepare(self, setup: Setup) -> None:
        large_scene(setup, self._side(setup))
        publish_encoder(setup.folder, setup.device)

    def ours(self, setup: Setup) -> Outcome:
        item, out = large_scene(setup, self._side(setup)) / "item.json", setup.folder / "ours.parquet"
        seconds = seconds_of(lambda: embed(setup.folder / "config.yaml", item, out))
        embeddings = matrix_of(pq.read_table(out, columns=["embedding"])["embedding"])
        return Outcome(len(embeddings) / seconds, np.sort(embeddings, axis=0)[::50])

    def peer(self, setup: Setup) -> Outcome:
        on_gpu, side = setup.device == "cuda", self._side(setup)

        def work() -> None:
            workers = len(os.sched_getaffinity(0)) if on_gpu else 1
            windows = _Windows(large_scene(setup, side), side)
            loader = DataLoader(windows, None, num_workers=workers, pin_memory=on_gpu, multiprocessing_context="fork")
            model: Any = timm.create_model("resnet18", num_classes=0).eval()
            weights = load_file(setup.folder / "state/encoders/v0000/model.safetensors")
            model.load_state_dict({key: weights[f"backbone.{key}"] for key in model.state_dict()})
            model.to(setup.device, memory_format=torch.channels_last)
            found = []
            with torch.inference_mode(), torch.autocast(setup.device, torch.float16, enabled=on_gpu):
                for chips in loader:
                    for batch in chips.to(setup.device, non_blocking=True).split(256 if on_gpu else 16):
                        images = torch.nn.functional.interpolate(batch, SIZE, mode="bilinear")
                        found.append(model(images.contiguous(memory_format=torch.channels_last)))
            np.save(setup.folder / "peer.npy", torch.cat(found).float().cpu())

        seconds, embeddings = seconds_of(work), np.load(setup.folder / "peer.npy")
        return Outcome(len(embeddings) / seconds, (np.sort(embeddings, axis=0)[::50], 2e-2 if on_gpu else 1e-4))

    def check(self, ours: Any, peer: Any) -> None:
        """Sorted by dimension, since the sides go over the scene in different orders."""
        np.testing.assert_allclose(ours, peer[0], atol=peer[1] * np.abs(ours).max())

    def limit(self, setup: Setup) -> float:
        return peak_flops(setup.device, bf16=False) / forward_flops("resnet18", SIZE)
