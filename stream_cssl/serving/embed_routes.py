"""/v1/embed."""

from io import BytesIO
from typing import Annotated, Any, Literal

import numpy as np
import orjson
from fastapi import APIRouter, Query, Request, Response
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from stream_cssl.embedding.rows import Places, rows_of, write_geoparquet
from stream_cssl.registry.card import Card
from stream_cssl.serving.parameters import UploadParameters
from stream_cssl.serving.service import UPLOAD_BODY, TheService, problems
from stream_cssl.serving.uploads import UPLOAD
from stream_cssl_connectors.settings import AnyCase

router = APIRouter(tags=["embeddings"])

_MEDIA_TYPES = {"json": "application/json", "npy": "application/x-npy", "parquet": "application/vnd.apache.parquet"}


class EmbedParameters(UploadParameters):
    version: str | None = Field(None, description="A version's name. The default is the serving version.")
    space: str | None = Field(None, description="An embedding space. Its newest accepted version answers.")
    format: Annotated[Literal["json", "npy", "parquet"], AnyCase] | None = Field(
        None, description="The default follows the Accept header, and then is json."
    )


class Embeddings(BaseModel):
    version: str
    space: str
    embeddings: list[list[float]]
    crs: str | None = None
    bounds: list[list[float]] | None = None


@router.post(
    "/v1/embed",
    response_model=Embeddings,
    responses={200: {"content": {kind: {} for kind in _MEDIA_TYPES.values()}}}
    | problems(400, 404, 408, 413, 422, 502, 503),
    openapi_extra=UPLOAD_BODY,
)
async def embed(request: Request, parameters: Annotated[EmbedParameters, Query()], service: TheService) -> Response:
    """Embed the bytes of a GeoTIFF, JPEG 2000, PNG, JPEG or .npy file, or a STAC item."""
    accepted = request.headers.get("accept", "").lower().replace("application/octet-stream", _MEDIA_TYPES["npy"])
    preferred = next((kind for kind, media in _MEDIA_TYPES.items() if media in accepted), "json")
    kind = parameters.format or preferred

    def answer(body: bytes) -> Response:
        embedder = service.choose(parameters.version, parameters.space)
        card = embedder.card
        content = _encoded(kind, card, *service.embed(body, embedder, parameters))
        return Response(
            content, 200, {"Encoder-Version": card.version, "Encoder-Space": card.space}, _MEDIA_TYPES[kind]
        )

    return await service.with_body(request, answer)


def _encoded(kind: str, card: Card, embeddings: NDArray[np.float32], places: Places | None) -> bytes:
    if kind == "json":
        answer: dict[str, Any] = {"version": card.version, "space": card.space, "embeddings": embeddings}
        if places:
            answer |= {"crs": places.crs, "bounds": places.bounds if places.crs else places.bounds.astype(int)}
        return orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
    file = BytesIO()
    if kind == "npy":
        np.save(file, embeddings)
    else:
        whole_chips = np.tile([0.0, 0, card.chip_size, card.chip_size], (len(embeddings), 1))
        rows = rows_of(card, places or Places(UPLOAD, None, None, whole_chips), embeddings)
        write_geoparquet(file, rows.schema, [rows])
    return file.getvalue()
