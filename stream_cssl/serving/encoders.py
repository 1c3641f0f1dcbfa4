"""The versions that the server holds in memory."""

import logging
import threading
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray

from stream_cssl.errors import DamagedDataError
from stream_cssl.learning.encoder import Encoder
from stream_cssl.registry.card import Card
from stream_cssl.registry.files import read_encoder
from stream_cssl.registry.published import published_card, serving_then_older
from stream_cssl.state.directory import StateDirectory

logger = logging.getLogger(__name__)

_VERSIONS_HELD = 3
# Small batches stay in a CPU's cache; a GPU wants large ones.
_BATCH_PIXELS = {"cpu": 16 * 128**2, "cuda": 128 * 224**2}


@dataclass(frozen=True)
class LoadedVersion:
    card: Card
    encoder: Encoder

    def embed(self, chips: NDArray[np.float32]) -> NDArray[np.float32]:
        per_batch = max(_BATCH_PIXELS[self.encoder.mean.device.type] // self.card.input_size**2, 1)
        with torch.inference_mode():
            return torch.cat([self.encoder(batch) for batch in torch.from_numpy(chips).split(per_batch)]).cpu().numpy()


class Encoders:
    """A request keeps the version that it began with, and a new one replaces `serving` only once it has loaded."""

    def __init__(self, state: StateDirectory, device: torch.device) -> None:
        self._state, self._device = state, device
        self._loading = threading.Lock()
        self._load = lru_cache(_VERSIONS_HELD)(self._read)
        self.serving: LoadedVersion | None = None
        self.problem: str | None = None

    def named(self, name: str) -> LoadedVersion:
        if (serving := self.serving) and serving.card.version == name:
            return serving
        with self._loading:
            return self._load(name)

    def refresh(self) -> None:
        problem = None
        try:
            with self._state.ledger() as ledger:
                name = ledger.fact("serving")
                if name and not (self.serving and self.serving.card.version == name):
                    problem = self._serve_first_whole(serving_then_older(ledger))
        except Exception as error:  # whatever it is, the version in memory goes on serving
            problem = f"cannot load the serving version: {error}"
        if problem and problem != self.problem:
            logger.error("%s", problem)
        self.problem = problem

    def _serve_first_whole(self, names: list[str]) -> str | None:
        problem = None
        for name in names:
            try:
                loaded = self.named(name)
            except DamagedDataError as error:
                problem = problem or f"cannot load {name}: {error}"
                continue
            if loaded is not self.serving:
                self.serving = loaded
                logger.info("now serving %s", name)
            break
        return problem

    def _read(self, name: str) -> LoadedVersion:
        with self._state.ledger() as ledger:
            card = published_card(self._state, ledger, name)
        return LoadedVersion(card, read_encoder(self._state.encoders / name, card).to(self._device))
