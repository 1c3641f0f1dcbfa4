"""Receiving request bodies in bounded memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

_LARGEST_BODIES_HELD = 8
_UPLOAD_SECONDS = 300


def unavailable(message: str) -> HTTPException:
    return HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message, {"Retry-After": "2"})


class Bodies:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes_held = 0

    @asynccontextmanager
    async def receive(self, request: Request) -> AsyncIterator[bytes]:
        self._check_size(int(request.headers.get("content-length", 0)))
        pieces: list[bytes] = []
        size = 0
        try:
            try:
                async with asyncio.timeout(_UPLOAD_SECONDS):
                    async for piece in request.stream():
                        size += len(piece)
                        self._bytes_held += len(piece)
                        self._check_size(size)
                        if self._bytes_held > _LARGEST_BODIES_HELD * self._max_bytes:
                            raise unavailable("the server has too many uploads waiting; try again shortly")
                        pieces.append(piece)
            except (TimeoutError, ClientDisconnect):
                raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, "the upload did not finish; send it again") from None
            body = b"".join(pieces)
            pieces.clear()
            yield body
        finally:
            self._bytes_held -= size

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise HTTPException(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"the body is larger than the limit of {self._max_bytes} bytes; split it, or raise `serve.max_body`",
            )
