"""`search`."""

from collections.abc import Iterable, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_cssl.config.loading import load_config
from stream_cssl.config.schema import Config
from stream_cssl.embedding.embedder import Embedder
from stream_cssl.embedding.options import EmbedOptions, ReadingOptions
from stream_cssl.embedding.rows import matrix_of
from stream_cssl.errors import UserError
from stream_cssl.registry.shelf import Shelf
from stream_cssl.searching import queries
from stream_cssl.searching.collection import Collection, Match
from stream_cssl.state.directory import StateDirectory

FilePath = str | PathLike[str]


def search(
    config: FilePath,
    *,
    chip: int | None = None,
    at: str | Sequence[float] | None = None,
    image: FilePath | None = None,
    within: FilePath | Iterable[FilePath] | None = None,
    count: int = 10,
    **options: Any,
) -> list[Match]:
    """The places most like a chip, a (longitude, latitude) or an image, best first.

    `within` names files from `embed`; the default is what the daemon keeps. The options say how to read the image.
    """
    settings, reading = load_config(config), ReadingOptions.parse(options)
    if sum(query is not None for query in (chip, at, image)) != 1:
        raise UserError("say what to look for with one of `chip`, `at` and `image`")
    if image is None and reading.model_fields_set:
        raise UserError(f"`{min(reading.model_fields_set)}` says how to read an `image`; leave it out")
    state = StateDirectory(settings.state_dir)
    places = [within] if isinstance(within, str | PathLike) else list(within or ())
    collection = Collection(Path(place).expanduser() for place in places) if places else Collection.kept_in(state)

    def embedder() -> Embedder:
        shelf = Shelf.of(state)
        return Embedder.of(shelf, queries.version_for(collection, shelf), settings.device)

    if chip is not None:
        query = queries.of_chip(collection, chip, None if places else state, embedder)
    elif at is not None:
        query = collection.at(*queries.coordinate(at))
    else:
        query = _of_file(settings, fspath(image or ""), EmbedOptions.model_construct(**dict(reading)), embedder())
    return collection.nearest(query, count)


def _of_file(config: Config, image: str, options: EmbedOptions, embedder: Embedder) -> NDArray[np.float32]:
    from stream_cssl.embedding.inputs import list_scenes  # only an image needs the connectors
    from stream_cssl.embedding.pieces import Cutting, embed_pieces, pieces_of

    first, *others = list_scenes(config, [image], options)
    pieces = pieces_of(first, Cutting.of(config, embedder.card, options))
    if isinstance(pieces, str):
        raise UserError(f"{first.announced.item}: {pieces}")
    if others or sum(piece.cells for piece in pieces) > config.serve.max_chips:
        raise UserError(f"an image to look for is one scene of at most {config.serve.max_chips} chips; give a cut-out")
    rows, problems = embed_pieces(embedder, list(pieces), thumbnails=False)
    if problems or not len(rows):
        raise UserError(
            f"{first.announced.item}: {next(iter(problems.values()), 'no chip is clear; lower `min_clear`')}"
        )
    return queries.of_image(matrix_of(rows["embedding"]))
