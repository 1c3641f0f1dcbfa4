"""What the routes share."""

from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any

import anyio.to_thread
import numpy as np
from fastapi import Depends, Request, Response
from numpy.typing import NDArray
from pydantic import BaseModel

from stream_cssl.config.schema import Config
from stream_cssl.embedding.embedder import Embedder
from stream_cssl.embedding.rows import Places
from stream_cssl.learning.devices import choose_device
from stream_cssl.registry.shelf import Shelf
from stream_cssl.serving.array_uploads import NPY_MAGIC
from stream_cssl.serving.batching import Batcher
from stream_cssl.serving.bodies import Bodies, unavailable
from stream_cssl.serving.encoders import Encoders
from stream_cssl.serving.item_uploads import is_item
from stream_cssl.serving.metrics import Metrics
from stream_cssl.serving.parameters import UploadParameters
from stream_cssl.serving.uploads import Upload
from stream_cssl.state.directory import StateDirectory

_SMALL_ARRAY_BYTES = 2**19
UPLOAD_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
            "application/json": {"schema": {"type": "object", "description": "A STAC item"}},
        },
    }
}


class Problem(BaseModel):
    detail: str


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": HTTPStatus(status).phrase} for status in statuses}


class Service:
    """With `copy`, it is a replica: it reads that folder, and no ledger."""

    def __init__(self, config: Config, copy: Path | None) -> None:
        self.config, self.is_replica = config, copy is not None
        self.state = StateDirectory(copy or config.state_dir)
        device = choose_device(config.device)
        self.encoders = Encoders(partial(Shelf.of_copy if copy else Shelf.of, self.state), device.type)
        self.metrics = Metrics(config, copy, self.encoders, device)
        self._batcher = Batcher(self.metrics.batches.inc)
        self._bodies = Bodies(config.serve.max_body, config.serve.max_requests)
        # Uploads have threads of their own, so a queue of them never delays a probe or a scrape. Decoding takes memory,
        # so few large ones run at once, and a slow file server holds up only other items.
        self._threads = {
            "small": anyio.CapacityLimiter(64),
            "large": anyio.CapacityLimiter(2),
            "item": anyio.CapacityLimiter(4),
        }

    def choose(self, version: str | None = None, space: str | None = None) -> Embedder:
        serving = self.encoders.serving
        if version is not None or space not in (None, serving and serving.card.space):
            return self.encoders.named(self.encoders.shelf().choose(version, space))
        if serving is None:
            raise unavailable(
                "no version can be loaded; see the server's log"
                if self.encoders.problem
                else "no version has been published yet; see `stream-cssl status`"
            )
        return serving

    async def with_body(self, request: Request, answer: Callable[[bytes], Response]) -> Response:
        async with self._bodies.receive(request) as body:
            is_small = body.startswith(NPY_MAGIC) and len(body) <= _SMALL_ARRAY_BYTES
            threads = self._threads["small" if is_small else "item" if is_item(body) else "large"]
            return await anyio.to_thread.run_sync(answer, body, limiter=threads)

    def embed(
        self, body: bytes, embedder: Embedder, parameters: UploadParameters
    ) -> tuple[NDArray[np.float32], Places | None]:
        upload = Upload(embedder.card, partial(self._batcher.embed, embedder), parameters, self.config)
        embeddings, places = upload.embeddings(body)
        self.metrics.embedded.inc(len(embeddings))
        return embeddings, places


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
