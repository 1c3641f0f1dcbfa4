"""The routes."""

import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version as package_version
from importlib.resources import files
from typing import Annotated, Any

import anyio.to_thread
import orjson
import torch
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import Template
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from stream_cssl.config.schema import Config
from stream_cssl.errors import DamagedDataError
from stream_cssl.registry.published import UnknownVersionError, published_card
from stream_cssl.serving.bodies import Bodies, unavailable
from stream_cssl.serving.embedding import embed_upload
from stream_cssl.serving.encoders import Encoders, LoadedVersion
from stream_cssl.serving.metrics import MeasureRequests, Metrics
from stream_cssl.serving.parameters import EmbedParameters, unprocessable
from stream_cssl.state import catalogue
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.summary import summarise
from stream_cssl.state.wording import TASK_COLUMNS, overview, task_rows

logger = logging.getLogger(__name__)

_REFRESH_SECONDS = 0.25
_RETRY_LOAD_SECONDS = 10
_UPLOADS_AT_ONCE = 2
_RAW_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": {}}}}


def create_app(config: Config, device: torch.device) -> FastAPI:
    state = StateDirectory(config.state_dir)
    encoders = Encoders(state, device)
    metrics = Metrics(state, encoders, config.buffer.max_size)
    bodies = Bodies(config.serve.max_body)
    # Embedding has threads of its own, so a queue of uploads never delays a probe or a scrape.
    embedding_threads = anyio.CapacityLimiter(_UPLOADS_AT_ONCE)
    page: Template = Template(files(__package__).joinpath("status.html").read_text("utf-8"), autoescape=True)

    @asynccontextmanager
    async def follow_the_ledger(_: FastAPI) -> AsyncIterator[None]:
        stopped = threading.Event()

        def follow() -> None:
            while not stopped.wait(_RETRY_LOAD_SECONDS if encoders.problem else _REFRESH_SECONDS):
                encoders.refresh()

        encoders.refresh()
        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        yield
        stopped.set()
        follower.join()

    # The interactive docs load scripts from another host, so they are off.
    app = FastAPI(
        title="stream-cssl",
        version=package_version("stream-cssl"),
        lifespan=follow_the_ledger,
        docs_url=None,
        redoc_url=None,
    )
    app.add_middleware(MeasureRequests, metrics=metrics)

    def choose(name: str | None) -> LoadedVersion:
        if name is None:
            if encoders.serving is None:
                raise unavailable(
                    "no version can be loaded; see the server's log"
                    if encoders.problem
                    else "no version has been published yet; see `stream-cssl status`"
                )
            return encoders.serving
        try:
            return encoders.named(name.strip().lower())
        except UnknownVersionError:
            raise HTTPException(
                HTTPStatus.NOT_FOUND, f"there is no version {name!r}, or it was pruned; see /v1/versions"
            ) from None
        except DamagedDataError as error:
            logger.error("%s", error)
            raise HTTPException(HTTPStatus.INTERNAL_SERVER_ERROR, f"{name} is damaged; see the server's log") from None

    def choose_in_space(parameters: EmbedParameters) -> LoadedVersion:
        chosen = choose(parameters.version)
        if parameters.space is None or (space := parameters.space.strip().lower()) == chosen.card.space:
            return chosen
        if parameters.version:
            raise unprocessable(f"{chosen.card.version} is in the space {chosen.card.space}; leave `version` out")
        with state.ledger() as ledger:
            name = catalogue.newest_in_space(ledger, space)
        if name is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, f"no accepted version has the space {space!r}; see /v1/versions")
        return choose(name)

    @app.exception_handler(RequestValidationError)
    def explain_parameters(_: Request, error: RequestValidationError) -> Response:
        problems = "; ".join(f"`{problem['loc'][-1]}`: {problem['msg'].lower()}" for problem in error.errors())
        detail = f"{problems}. The parameters are {', '.join(EmbedParameters.model_fields)}"
        return JSONResponse({"detail": detail}, HTTPStatus.UNPROCESSABLE_ENTITY)

    @app.post("/v1/embed", openapi_extra=_RAW_BODY)
    async def embed(request: Request, parameters: Annotated[EmbedParameters, Query()]) -> Response:
        """Embed the bytes of a GeoTIFF, JPEG 2000, PNG, JPEG or .npy file."""

        def work(body: bytes) -> Response:
            answer = embed_upload(body, choose_in_space(parameters), parameters, config)
            metrics.embedded.inc(len(answer["embeddings"]))
            return Response(orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")

        async with bodies.receive(request) as body:
            return await anyio.to_thread.run_sync(work, body, limiter=embedding_threads)

    @app.get("/v1/versions")
    def versions() -> dict[str, Any]:
        """Every stored version's card and verdict, oldest first."""
        listed = []
        with state.ledger() as ledger, ledger.transaction(writes=False):
            for row in catalogue.listed(ledger):
                try:
                    card = published_card(state, ledger, row["version"]).model_dump(mode="json")
                    listed.append(card | {key: row[key] for key in ("verdict", "reason", "pinned")})
                except DamagedDataError:
                    listed.append({"version": row["version"], "damaged": True})
        serving = encoders.serving
        return {"serving": serving and serving.card.version, "versions": listed}

    @app.get("/healthz")
    async def healthz() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz")
    async def readyz() -> dict[str, str]:
        """200 once a version can answer."""
        return {"status": "ready", "version": choose(None).card.version}

    @app.get("/metrics")
    def scrape() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/", response_class=HTMLResponse)
    def status_page() -> str:
        with state.ledger() as ledger:
            now = summarise(ledger)
        return page.render(overview=overview(now), columns=TASK_COLUMNS, tasks=task_rows(now))

    return app
