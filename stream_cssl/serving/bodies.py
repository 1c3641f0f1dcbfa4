"""Receiving request bodies in bounded memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

_LARGEST_BODIES_HELD = 8
_UPLOAD_SECONDS = 300
_DISCARD_SECONDS = 2


def unavailable(message: str) -> HTTPException:
    return HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message, {"Retry-After": "2"})


class Bodies:
    def __init__(self, max_bytes: int, max_requests: int) -> None:
        self._max_bytes, self._max_requests = max_bytes, max_requests
        self._bytes_held = self._requests = 0

    @asynccontextmanager
    async def receive(self, request: Request) -> AsyncIterator[bytes]:
        stream, size = request.stream(), 0
        pieces: list[bytes] = []
        self._requests += 1
        try:
            try:
                if self._requests > self._max_requests:
                    raise unavailable("the server has too many requests waiting; try again shortly")
                self._check_size(int(request.headers.get("content-length", 0)))
                async with asyncio.timeout(_UPLOAD_SECONDS):
                    async for piece in stream:
                        size += len(piece)
                        self._bytes_held += len(piece)
                        self._check_size(size)
                        if self._bytes_held > _LARGEST_BODIES_HELD * self._max_bytes:
                            raise unavailable("the server has too many uploads waiting; try again shortly")
                        pieces.append(piece)
            except (TimeoutError, ClientDisconnect):
                raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, "the upload did not finish; send it again") from None
            except HTTPException:
                if size or "expect" not in request.headers:
                    await _discard(stream)
                raise
            body = b"".join(pieces)
            pieces.clear()
            yield body
        finally:
            self._requests -= 1
            self._bytes_held -= size

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise HTTPException(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"the body is larger than the limit of {self._max_bytes} bytes; split it, or raise `serve.max_body`",
            )


async def _discard(stream: AsyncIterator[bytes]) -> None:
    """A client that is still sending would see a reset connection instead of our answer."""
    with suppress(TimeoutError, ClientDisconnect):
        async with asyncio.timeout(_DISCARD_SECONDS):
            async for _ in stream:
                pass
