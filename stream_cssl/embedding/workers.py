"""Where pieces are embedded: on this machine's threads, or on a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from stream_cssl.cluster import connected, threads_of
from stream_cssl.embedding.embedder import Embedder

T = TypeVar("T")

_MOST_THREADS = 6  # each holds a piece, so this bounds the memory


@dataclass(frozen=True)
class Workers:
    submit: Callable[..., Any]
    count: int
    embedder: Any  # what to pass for it, which on a cluster is a reference to the workers' copies
    is_remote: bool = False

    @property
    def pieces_ahead(self) -> int:
        """One reader keeps a CPU's encoder busy, and more would only hold memory."""
        return 2 * self.count if self.is_remote or self.embedder.load().device.type == "cuda" else 2

    def map(self, function: Callable[..., T], arguments: Iterable[tuple[Any, ...]], ahead: int = 0) -> Iterator[T]:
        """In order, with only a few jobs ahead."""
        running = deque[Any]()
        for each in arguments:
            running.append(self.submit(function, *each))
            if len(running) >= (ahead or 2 * self.count):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@contextmanager
def workers_for(embedder: Embedder, cluster: str | None) -> Iterator[Workers]:
    if cluster:
        with connected(cluster) as client:
            shared = client.scatter(embedder, broadcast=True, hash=False)
            yield Workers(lambda *call: client.submit(*call, pure=False), threads_of(client), shared, is_remote=True)
        return
    count = min(max(len(os.sched_getaffinity(0)), 2), _MOST_THREADS)
    threads = ThreadPoolExecutor(count + 1)
    try:
        threads.submit(embedder.load)  # whatever fails here fails again at the first piece
        yield Workers(threads.submit, count, embedder)
    finally:
        threads.shutdown(cancel_futures=True)
