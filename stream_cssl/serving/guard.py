"""Who may ask."""

import base64
import logging
from contextlib import suppress
from hmac import compare_digest
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from stream_cssl_connectors.credentials import Secret
from stream_cssl_connectors.errors import SecretError

logger = logging.getLogger(__name__)

OPEN_PATHS = ("/healthz", "/readyz")


class Guard:
    def __init__(self, app: ASGIApp, token: Secret | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" and scope["path"] not in OPEN_PATHS else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        # Any page that the operator opens could otherwise make us fetch the links of an item.
        if scope["method"] == "POST" and headers.get("sec-fetch-site") == "cross-site":
            return JSONResponse({"detail": "another site's page may not post here"}, HTTPStatus.FORBIDDEN)
        try:
            if self._token is None or compare_digest(_offered(headers), self._token.reveal().encode()):
                return None
        except SecretError as error:
            logger.error("%s", error)
            detail = "the server cannot read its token; see its log"
            return JSONResponse({"detail": detail}, HTTPStatus.SERVICE_UNAVAILABLE, {"Retry-After": "10"})
        detail = "send the server's token as `Authorization: Bearer TOKEN`, or in a browser as the password"
        return JSONResponse(
            {"detail": detail}, HTTPStatus.UNAUTHORIZED, {"WWW-Authenticate": 'Basic realm="stream-cssl"'}
        )


def _offered(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
