"""From an upload's bytes to the answer of /v1/embed."""

from http import HTTPStatus
from typing import Any

import numpy as np
from fastapi import HTTPException

from stream_cssl.config.schema import Config
from stream_cssl.serving.array_uploads import NPY_MAGIC, chips_of_array
from stream_cssl.serving.encoders import LoadedVersion
from stream_cssl.serving.parameters import EmbedParameters, check_chip_count, scale_advice, unprocessable
from stream_cssl.serving.raster_uploads import cutter_for_raster


def embed_upload(body: bytes, version: LoadedVersion, parameters: EmbedParameters, config: Config) -> dict[str, Any]:
    card = version.card
    if not body:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "the body is empty; send a file, as with curl --data-binary @FILE")
    answer: dict[str, Any] = {"version": card.version, "space": card.space}
    if body.startswith(NPY_MAGIC):
        answer["embeddings"] = version.embed(chips_of_array(body, card, parameters, config.serve.max_chips))
    else:
        answer |= _embed_raster(body, version, parameters, config)
    if not np.isfinite(answer["embeddings"]).all():
        raise unprocessable(f"the upload's values are too large for the encoder; {scale_advice(card)}")
    return answer


def _embed_raster(body: bytes, version: LoadedVersion, parameters: EmbedParameters, config: Config) -> dict[str, Any]:
    with cutter_for_raster(body, version.card, parameters, config.chips.min_clear) as cutter:
        grid, candidates = cutter.grid, cutter.cells()
        if not len(candidates):
            at = f" at {grid.resolution:g} m; to cut it at its own, add `resolution`" if grid.crs else ""
            raise unprocessable(f"the raster is smaller than one chip of {grid.size} px{at}")
        check_chip_count(len(candidates), config.serve.max_chips)
        blocks = [(chips.cells, version.embed(chips.pixels)) for chips in cutter.cut(candidates)]
    if not blocks:
        raise unprocessable(f"no chip of the raster has data in {config.chips.min_clear:.0%} of its pixels")
    cells, embeddings = (np.concatenate(column) for column in zip(*blocks, strict=True))
    row_by_row = np.lexsort(cells.T)
    cells = cells[row_by_row]
    return {
        "embeddings": embeddings[row_by_row],
        "crs": grid.crs and grid.crs.to_string(),
        "bounds": grid.bounds(cells) if grid.crs else np.hstack([cells, cells + 1]) * grid.size,
    }
