"""A scene in square pieces, each of which is read, embedded and saved on its own."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_cssl.allocator import return_freed_memory
from stream_cssl.config.schema import Config
from stream_cssl.embedding.embedder import Embedder
from stream_cssl.embedding.inputs import InputScene
from stream_cssl.embedding.options import ReadingOptions
from stream_cssl.embedding.rows import Places, rows_of, schema_for
from stream_cssl.pictures import thumbnails_of
from stream_cssl.registry.card import Card
from stream_cssl_connectors.cutting import ChipCutter
from stream_cssl_connectors.errors import ConnectorError, UnusableSceneError
from stream_cssl_connectors.faults import read_with_retries
from stream_cssl_connectors.given import reading_rules
from stream_cssl_connectors.grid import Cells
from stream_cssl_connectors.rasters import RasterFiles
from stream_cssl_connectors.scene import Scene
from stream_cssl_connectors.source import SourceSettings

T = TypeVar("T")

_PIECE_VALUES = 1024 * 3 * 64**2  # 50 MB
_MOST_ACROSS = 32
_CHIPS_THAT_CHECK_SCALING = 64


@dataclass(frozen=True)
class Cutting:
    card: Card
    resolution: float | None
    min_clear: float

    @classmethod
    def of(cls, config: Config, card: Card, options: ReadingOptions) -> Self:
        min_clear = config.chips.min_clear if options.min_clear is None else options.min_clear
        return cls(card, options.resolution or card.resolution, min_clear)

    @property
    def cells_across(self) -> int:
        return min(math.isqrt(_PIECE_VALUES // (len(self.card.bands) * self.card.chip_size**2)) or 1, _MOST_ACROSS)

    def read(self, source: SourceSettings, payload: bytes, use: Callable[[Scene, ChipCutter, Cells], T]) -> T:
        """Raises ConnectorError."""

        def opened(files: RasterFiles) -> T:
            card = self.card
            scene = source.describe(payload, card.bands, files)
            cutter = ChipCutter.of_scene(scene, files, card.chip_size, self.resolution, self.min_clear, cut_outs=True)
            for band, unit in zip(cutter.bands, card.units, strict=True):
                if band.unit != unit:
                    raise UnusableSceneError(
                        f"its {band.name} is in {band.unit} units, but {card.version} takes {unit}; give a `scale`"
                    )
            return use(scene, cutter, cutter.cells(source.region))

        return read_with_retries(source, opened)


class Piece(Protocol):
    @property
    def source(self) -> str: ...
    @property
    def key(self) -> object: ...
    @property
    def cells(self) -> int: ...

    def portable(self) -> "Piece":
        """With all that another machine needs to read it."""

    def read(self) -> tuple[NDArray[np.float32], Places] | None: ...


@dataclass(frozen=True)
class ScenePiece:
    scene: InputScene
    cutting: Cutting
    square: tuple[int, int]
    cells: int

    @property
    def source(self) -> str:
        return self.scene.announced.item

    @property
    def key(self) -> object:
        settings, cutting = self.scene.settings, self.cutting
        rules = reading_rules(settings), settings.region, cutting.resolution, cutting.min_clear
        return self.scene.announced.key, self.source, rules, self.square

    def portable(self) -> "ScenePiece":
        return self

    def read(self) -> tuple[NDArray[np.float32], Places] | None:
        def cut(scene: Scene, cutter: ChipCutter, cells: Cells) -> tuple[NDArray[np.float32], Places] | None:
            cells = cells[(_squares(cells, self.cutting) == self.square).all(axis=1)]
            chips = cutter.cut_block(cells) if len(cells) else None
            return (chips.pixels, places_of(self.source, scene, cutter, chips.cells)) if chips else None

        return self.cutting.read(self.scene.settings, self.scene.announced.payload, cut)


def places_of(source: str, scene: Scene | None, cutter: ChipCutter, cells: Cells) -> Places:
    grid = cutter.grid
    # A scene with a fingerprint has only the time at which it arrived.
    acquired = scene.acquired if scene and not scene.fingerprint else None
    return Places(source, acquired, grid.crs and grid.crs.to_string(), grid.bounds_or_pixels(cells))


def pieces_of(scene: InputScene, cutting: Cutting) -> list[ScenePiece] | str:
    """Or what is wrong with the scene."""

    def divide(_: Scene, cutter: ChipCutter, cells: Cells) -> list[ScenePiece]:
        if not len(cells) and not scene.settings.region:
            at = f" at {cutter.grid.resolution:g} m; to cut it at its own, give a `resolution`" * bool(cutter.grid.crs)
            raise UnusableSceneError(f"it is smaller than one chip of {cutter.grid.size} px{at}")
        if not (len(cells) and list(cutter.cut(cells, _CHIPS_THAT_CHECK_SCALING))):
            return []
        squares, counts = np.unique(_squares(cells, cutting), axis=0, return_counts=True)
        return [
            ScenePiece(scene, cutting, (r, c), n) for (r, c), n in zip(squares.tolist(), counts.tolist(), strict=True)
        ]

    try:
        return cutting.read(scene.settings, scene.announced.payload, divide)
    except Exception as error:  # no scene may cost the others
        return _problem(error)


def embed_pieces(embedder: Embedder, pieces: list[Piece], thumbnails: bool) -> tuple[pa.Table, dict[str, str]]:
    """The rows, and by source what went wrong. Small pieces share the encoder's batches."""
    card, problems = embedder.card, {}
    read: list[tuple[NDArray[np.float32], Places]] = []
    for piece in pieces:
        try:
            read += filter(None, [piece.read()])
        except Exception as error:
            problems[piece.source] = _problem(error)
    tables = [schema_for(card, thumbnails).empty_table()]
    if read:
        embeddings = embedder.embed(np.concatenate([pixels for pixels, _ in read]) if len(read) > 1 else read[0][0])
        return_freed_memory()  # or the gaps between pieces and tensors add up
        ends = np.cumsum([len(pixels) for pixels, _ in read])
        for (pixels, places), values in zip(read, np.split(embeddings, ends[:-1]), strict=True):
            if np.isfinite(values).all():
                pictures = thumbnails_of(pixels, card.bands, card.units) if thumbnails else None
                tables.append(rows_of(card, places, values, pictures))
            else:
                problems[places.source] = "its values are too large for the encoder; check its `scale` and `nodata`"
    return pa.concat_tables(tables).combine_chunks(), problems


def _squares(cells: Cells, cutting: Cutting) -> Cells:
    """The row and column of each cell's piece."""
    return np.asarray((cells - cells.min(axis=0))[:, ::-1] // cutting.cells_across)


def _problem(error: Exception) -> str:
    is_plain = isinstance(error, ConnectorError)
    return str(error if is_plain else ConnectorError(f"it could not be read ({type(error).__name__}: {error})"))
