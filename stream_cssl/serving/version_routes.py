"""/v1/versions."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path
from fastapi.responses import FileResponse

from stream_cssl.errors import DamagedDataError
from stream_cssl.registry.card import MODEL_FILE
from stream_cssl.serving.service import TheService, problems
from stream_cssl.state.durable import check_file

router = APIRouter(tags=["versions"])


@router.get("/v1/versions")
def versions(service: TheService) -> dict[str, Any]:
    """Every stored version's card and verdict, oldest first."""
    shelf, serving, listed = service.encoders.shelf(), service.encoders.serving, []
    for name, row in shelf.versions.items():
        try:
            listed.append(
                shelf.card(name).model_dump(mode="json") | {k: row[k] for k in ("verdict", "reason", "pinned")}
            )
        except DamagedDataError:
            listed.append({"version": name, "damaged": True})
    return {"serving": serving and serving.card.version, "versions": listed}


@router.get(
    "/v1/versions/{version}/{file}",
    response_class=FileResponse,
    responses={200: {"content": {"application/octet-stream": {}, "application/json": {}}}} | problems(404, 422),
)
def download(
    version: Annotated[str, Path(examples=["v0001"])],
    file: Literal["card.json", "model.safetensors"],
    service: TheService,
) -> FileResponse:
    """A version's file. A folder with both is what `load_encoder` takes."""
    shelf = service.encoders.shelf()
    card = shelf.card(shelf.choose(version))
    path = shelf.folder / card.version / file
    if file == MODEL_FILE:
        check_file(path, card.checksum)
    return FileResponse(path, filename=file)
