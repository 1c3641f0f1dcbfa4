"""What a search starts from, as an embedding in the collection's space."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from stream_cssl.embedding.embedder import Embedder
from stream_cssl.errors import UserError
from stream_cssl.registry.published import UnknownVersionError
from stream_cssl.registry.shelf import Shelf
from stream_cssl.searching.collection import Collection, NothingToSearchError
from stream_cssl.state.directory import StateDirectory


def coordinate(given: str | Sequence[float]) -> tuple[float, float]:
    try:
        longitude, latitude = map(
            float, re.split(r"[,;\s]+", given.strip(" ()[]")) if isinstance(given, str) else given
        )
        if abs(longitude) <= 180 and abs(latitude) <= 90:
            return longitude, latitude
    except (ValueError, TypeError):
        pass
    raise UserError(f"{given!r} is no coordinate; give longitude and latitude in degrees, like 15.97,45.81")


def version_for(collection: Collection, shelf: Shelf) -> str:
    """The one that embedded the newest rows, or another of their space."""
    if shelf.versions.get(collection.version, {}).get("space") == collection.space:
        return collection.version
    try:
        return shelf.choose(space=collection.space)
    except UnknownVersionError:
        raise UserError(
            f"the embeddings are in the space {collection.space}, and no stored version is; embed them again, "
            "or search by a chip or a coordinate"
        ) from None


def of_chip(
    collection: Collection, chip: int, state: StateDirectory | None, embedder: Callable[[], Embedder]
) -> NDArray[np.float32]:
    """With `state`, a chip of its buffer need not have been embedded yet."""
    if not 0 < chip < 2**62:
        raise NothingToSearchError(f"there is no chip {chip}; chips count from 1")
    if (embedding := collection.of_chip(chip)) is not None:
        return embedding
    if state:
        from stream_cssl.embedding.buffered import buffered_chip  # zarr is slow to import

        if found := buffered_chip(state, chip):
            return embedder().embed(found[0])[0, ...]
    raise NothingToSearchError(f"there is no chip {chip}; take one from the `chip` column, or from an earlier search")


def of_image(embeddings: NDArray[np.floating]) -> NDArray[np.float32]:
    """The mean direction of its chips."""
    lengths = np.linalg.norm(embeddings, axis=1, keepdims=True)
    return np.asarray((embeddings / np.maximum(lengths, 1e-12)).mean(0), np.float32)
