"""One thread runs the encoder, on as many waiting requests' chips as fit a batch."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from stream_cssl.embedding.embedder import Embedder


@dataclass(eq=False)
class _Part:
    embedder: Embedder
    chips: NDArray[np.float32]
    result: Future[NDArray[np.float32]] = field(default_factory=Future)


class Batcher:
    """It never waits for company, so a lone request loses nothing."""

    def __init__(self, count_batch: Callable[[], None]) -> None:
        self._count_batch = count_batch
        self._waiting: list[_Part] = []
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "encoder")

    def embed(self, embedder: Embedder, chips: NDArray[np.float32]) -> NDArray[np.float32]:
        """A large request queues a batch at a time, so that small ones get their turn."""
        size, results = embedder.load().batch_size, []
        for start in range(0, len(chips), size):
            part = _Part(embedder, chips[start : start + size])
            with self._lock:
                self._waiting.append(part)
            self._thread.submit(self._run_batch)
            results.append(part.result.result())
        return np.concatenate(results)

    def _take_batch(self) -> list[_Part]:
        with self._lock:
            if not self._waiting:  # an earlier batch took this turn's part along
                return []
            embedder, batch = self._waiting[0].embedder, []
            room = embedder.load().batch_size
            for part in list(self._waiting):
                if part.embedder is embedder and len(part.chips) <= room:
                    self._waiting.remove(part)
                    batch.append(part)
                    room -= len(part.chips)
            return batch

    def _run_batch(self) -> None:
        if not (batch := self._take_batch()):
            return
        try:
            embeddings = batch[0].embedder.embed(np.concatenate([part.chips for part in batch]))
        except BaseException as error:
            for part in batch:
                part.result.set_exception(error)
            return
        self._count_batch()
        ends = np.cumsum([len(part.chips) for part in batch])
        for part, values in zip(batch, np.split(embeddings, ends[:-1]), strict=True):
            part.result.set_result(values)
