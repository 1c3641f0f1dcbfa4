"""The versions that a process holds in memory."""

import logging
import threading
from collections.abc import Callable
from functools import lru_cache

from stream_cssl.embedding.embedder import Embedder
from stream_cssl.errors import DamagedDataError
from stream_cssl.registry.shelf import Shelf

logger = logging.getLogger(__name__)


class Encoders:
    """A request keeps the version that it began with, and a new one replaces `serving` only once it has loaded."""

    def __init__(self, shelf: Callable[[], Shelf], device: str, held: int = 3, doing: str = "serving") -> None:
        self.shelf, self._device, self._doing = shelf, device, doing
        self._loading = threading.Lock()
        self._load = lru_cache(held)(self._read)
        self.serving: Embedder | None = None
        self.problem: str | None = None

    def named(self, name: str) -> Embedder:
        if (serving := self.serving) and serving.card.version == name:
            return serving
        with self._loading:
            return self._load(name)

    def refresh(self) -> None:
        problem = None
        try:
            problem = self._serve_first_whole(self.shelf().accepted)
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
                logger.info("now %s %s", self._doing, name)
            break
        return problem

    def _read(self, name: str) -> Embedder:
        shelf = self.shelf()
        embedder = Embedder.of(shelf, shelf.choose(name), self._device)
        embedder.load()
        return embedder
