"""/v1/search, over the embeddings that the daemon keeps."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from stream_cssl.embedding.embedder import Embedder
from stream_cssl.searching import queries, results
from stream_cssl.searching.collection import MOST_MATCHES, Collection, Match
from stream_cssl.serving.parameters import Parameters, UploadParameters, unprocessable
from stream_cssl.serving.service import UPLOAD_BODY, Service, TheService, problems
from stream_cssl_connectors.settings import AnyCase

router = APIRouter(tags=["search"])

_ANSWERS: dict[int | str, dict[str, Any]] = {200: {"content": {"application/geo+json": {}, "image/png": {}}}}


class _Wanted(Parameters):
    count: int = Field(10, ge=1, le=MOST_MATCHES, description="How many places.")
    format: Annotated[Literal["json", "geojson", "png"], AnyCase] = Field("json", description="png is a contact sheet.")
    space: str | None = Field(None, description="Refuse if the kept embeddings are in another space.")


class PlaceParameters(_Wanted):
    chip: int | None = Field(None, description="A chip's id.")
    at: str | None = Field(None, description="longitude,latitude. The newest chip there is used.")


class ImageParameters(_Wanted, UploadParameters):
    pass


@router.get("/v1/search", responses=_ANSWERS | problems(404, 422, 503))
def search_by_place(parameters: Annotated[PlaceParameters, Query()], service: TheService) -> Response:
    """The places most like a chip, or like the newest chip at a coordinate."""
    collection = _collection(service, parameters)
    return _answer(collection, matches_of(service, collection, parameters), parameters)


@router.post("/v1/search", responses=_ANSWERS | problems(400, 404, 408, 413, 422, 502, 503), openapi_extra=UPLOAD_BODY)
async def search_by_image(
    request: Request, parameters: Annotated[ImageParameters, Query()], service: TheService
) -> Response:
    """The places most like an upload, which is read as for /v1/embed."""

    def answer(body: bytes) -> Response:
        collection = _collection(service, parameters)
        embeddings, _ = service.embed(body, _embedder(service, collection), parameters)
        return _answer(collection, collection.nearest(queries.of_image(embeddings), parameters.count), parameters)

    return await service.with_body(request, answer)


def matches_of(service: Service, collection: Collection, parameters: PlaceParameters) -> list[Match]:
    if parameters.chip is not None and parameters.at is None:
        buffer = None if service.is_replica else service.state
        query = queries.of_chip(collection, parameters.chip, buffer, lambda: _embedder(service, collection))
    elif parameters.chip is None and parameters.at is not None:
        query = collection.at(*queries.coordinate(parameters.at))
    else:
        raise unprocessable("say what to look for with one of `chip` and `at`, or POST an image")
    return collection.nearest(query, parameters.count)


def _collection(service: Service, wanted: _Wanted) -> Collection:
    collection = Collection.kept_in(service.state)
    if wanted.space is not None and wanted.space.strip().lower() != collection.space:
        raise unprocessable(f"the kept embeddings are in the space {collection.space}; ask for that, or for none")
    return collection


def _embedder(service: Service, collection: Collection) -> Embedder:
    return service.choose(queries.version_for(collection, service.encoders.shelf()))


def _answer(collection: Collection, matches: list[Match], wanted: _Wanted) -> Response:
    headers = {"Encoder-Space": collection.space}
    if wanted.format == "png":
        return Response(results.as_sheet(matches), 200, headers, "image/png")
    if wanted.format == "geojson":
        return JSONResponse(results.as_geojson(matches), 200, headers, "application/geo+json")
    return JSONResponse({"space": collection.space, "matches": results.as_json(matches)}, 200, headers)
