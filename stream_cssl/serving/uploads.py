"""From a request's body to its chips' embeddings and places."""

from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

import numpy as np
from fastapi import HTTPException
from numpy.typing import NDArray

from stream_cssl.config.schema import Config
from stream_cssl.embedding.pieces import Cutting, places_of
from stream_cssl.embedding.rows import Places
from stream_cssl.registry.card import Card
from stream_cssl.serving.array_uploads import NPY_MAGIC, chips_of_array
from stream_cssl.serving.item_uploads import is_item, scene_of_item
from stream_cssl.serving.parameters import UploadParameters, check_chip_count, scale_advice, unprocessable
from stream_cssl.serving.raster_uploads import cutter_for_raster
from stream_cssl_connectors.cutting import ChipCutter
from stream_cssl_connectors.errors import ConnectorError, UnreachableSceneError
from stream_cssl_connectors.grid import Cells
from stream_cssl_connectors.scene import Scene

UPLOAD = "upload"


@dataclass(frozen=True)
class Upload:
    card: Card
    embed: Callable[[NDArray[np.float32]], NDArray[np.float32]]
    parameters: UploadParameters
    config: Config

    def embeddings(self, body: bytes) -> tuple[NDArray[np.float32], Places | None]:
        card, parameters, places = self.card, self.parameters, None
        if not body:
            raise HTTPException(
                HTTPStatus.BAD_REQUEST, "the body is empty; send a file, as with curl --data-binary @FILE"
            )
        if is_item(body):
            embeddings, places = self._of_item(body)
        elif parameters.source or parameters.bbox:
            raise unprocessable("`source` and `bbox` apply to a STAC item; leave them out")
        elif body.startswith(NPY_MAGIC):
            embeddings = self.embed(chips_of_array(body, card, parameters, self.config.serve.max_chips))
        else:
            with cutter_for_raster(body, card, parameters, self.config.chips.min_clear) as cutter:
                embeddings, places = self._of_cells(UPLOAD, None, cutter, cutter.cells())
        if not np.isfinite(embeddings).all():
            raise unprocessable(f"the upload's values are too large for the encoder; {scale_advice(card)}")
        return embeddings, places

    def _of_item(self, body: bytes) -> tuple[NDArray[np.float32], Places]:
        scene = scene_of_item(body, self.parameters, self.config)
        cutting = Cutting(self.card, self.parameters.resolution or self.card.resolution, self.config.chips.min_clear)
        try:
            return cutting.read(
                scene.settings, scene.announced.payload, lambda *opened: self._of_cells(scene.announced.item, *opened)
            )
        except UnreachableSceneError as error:
            raise HTTPException(HTTPStatus.BAD_GATEWAY, str(error)) from None
        except ConnectorError as error:
            raise unprocessable(str(error)) from None

    def _of_cells(
        self, name: str, scene: Scene | None, cutter: ChipCutter, candidates: Cells
    ) -> tuple[NDArray[np.float32], Places]:
        grid = cutter.grid
        if not len(candidates) and self.parameters.bbox:
            raise unprocessable("no chip of the item has its centre in `bbox`; give west,south,east,north in degrees")
        if not len(candidates):
            at = f" at {grid.resolution:g} m; to cut it at its own, add `resolution`" if grid.crs else ""
            raise unprocessable(f"the raster is smaller than one chip of {grid.size} px{at}")
        check_chip_count(len(candidates), self.config.serve.max_chips, "give a `bbox`" if scene else "split it")
        blocks = [(chips.cells, self.embed(chips.pixels)) for chips in cutter.cut(candidates)]
        if not blocks:
            raise unprocessable(
                f"no chip of the raster has clear data in {self.config.chips.min_clear:.0%} of its pixels"
            )
        cells, embeddings = (np.concatenate(column) for column in zip(*blocks, strict=True))
        row_by_row = np.lexsort(cells.T)
        return embeddings[row_by_row], places_of(name, scene, cutter, cells[row_by_row])
