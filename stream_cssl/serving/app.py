"""The server: its routes, its probes, and how errors become answers."""

import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version as package_version
from pathlib import Path

import torch
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from stream_cssl.config.schema import Config
from stream_cssl.errors import DamagedDataError, UserError
from stream_cssl.registry.published import UnknownVersionError
from stream_cssl.searching.collection import NothingToSearchError
from stream_cssl.serving import embed_routes, search_routes, version_routes
from stream_cssl.serving.guard import Guard
from stream_cssl.serving.metrics import MeasureRequests
from stream_cssl.serving.page import routes as page_routes
from stream_cssl.serving.service import Service, TheService, problems
from stream_cssl_connectors.errors import ConnectorError, printable

logger = logging.getLogger(__name__)

_REFRESH_SECONDS = 0.25
_RETRY_LOAD_SECONDS = 10

_probes, _metrics = APIRouter(tags=["operations"]), APIRouter(tags=["operations"])


def create_app(config: Config, copy: Path | None = None) -> FastAPI:
    app = FastAPIOffline(
        title="stream-cssl",
        version=package_version("stream-cssl"),
        lifespan=_following_the_serving_version,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.service = service = Service(config, copy)
    app.add_middleware(Guard, token=config.serve.token)
    app.add_middleware(MeasureRequests, metrics=service.metrics)
    # The guard checks the token. This only tells the OpenAPI document about it.
    declared = [Depends(HTTPBearer(auto_error=False))] if config.serve.token else []
    for router in (embed_routes.router, search_routes.router, version_routes.router, page_routes.router, _metrics):
        app.include_router(router, dependencies=declared, responses=problems(401) if declared else {})
    app.include_router(_probes)
    for kind in (RequestValidationError, UserError, ConnectorError, torch.OutOfMemoryError):
        app.add_exception_handler(kind, _explain)
    return app


@asynccontextmanager
async def _following_the_serving_version(app: FastAPI) -> AsyncIterator[None]:
    encoders, stopped = app.state.service.encoders, threading.Event()

    def follow() -> None:
        while not stopped.wait(_RETRY_LOAD_SECONDS if encoders.problem else _REFRESH_SECONDS):
            encoders.refresh()

    encoders.refresh()
    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    yield
    stopped.set()
    follower.join()


async def _explain(request: Request, error: Exception) -> Response:
    status, detail, headers = HTTPStatus.UNPROCESSABLE_ENTITY, str(error), {}
    if isinstance(error, RequestValidationError):
        found = "; ".join(f"`{problem['loc'][-1]}`: {problem['msg'].lower()}" for problem in error.errors())
        detail = f"{found}. /docs lists the parameters"
    elif isinstance(error, UnknownVersionError | NothingToSearchError):
        status = HTTPStatus.NOT_FOUND
    elif isinstance(error, DamagedDataError):
        logger.error("%s", error)
        status, detail = HTTPStatus.INTERNAL_SERVER_ERROR, "what was asked for is damaged; see the server's log"
    elif isinstance(error, torch.OutOfMemoryError):
        logger.error("the GPU had no memory for a request; if this repeats, raise `serve.gpu_share`")
        status, detail, headers = HTTPStatus.SERVICE_UNAVAILABLE, "the GPU is full; try again", {"Retry-After": "2"}
    return JSONResponse(
        {"detail": printable(detail.replace(f"{request.app.state.service.state.root}/", ""))}, status, headers
    )


@_probes.get("/healthz")
async def healthz() -> dict[str, str]:
    return {"status": "ok"}


@_probes.get("/readyz", responses=problems(503))
async def readyz(service: TheService) -> dict[str, str]:
    """200 once a version can answer."""
    return {"status": "ready", "version": service.choose().card.version}


@_metrics.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(service: TheService) -> Response:
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
