"""The embeddings of some GeoParquet files, all in one space, searched as one."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from stream_cssl.embedding.kept import current_folder
from stream_cssl.errors import UserError
from stream_cssl.listing import files_in
from stream_cssl.searching.index import Segment, mixed_spaces, open_index, stamp_of
from stream_cssl.state.directory import StateDirectory

MOST_MATCHES = 1000
_MOST_CANDIDATES = 16_384
_SUFFIXES = (".parquet", ".geoparquet")
_LONG_AGO = datetime.min.replace(tzinfo=UTC)

_opened: dict[Path, tuple[str, list[Segment]]] = {}
_opening = threading.Lock()


class NothingToSearchError(UserError):
    """No embedding lies where the search looked."""


@dataclass(frozen=True)
class Match:
    similarity: float
    chip: int
    source: str
    datetime: datetime | None
    version: str
    geometry: Any  # a shapely polygon in degrees, or None for a plain picture
    thumbnail: bytes | None

    @property
    def centre(self) -> tuple[float, float] | None:
        point = self.geometry and self.geometry.representative_point()
        return (point.x, point.y) if point else None


class Collection:
    def __init__(self, places: Iterable[Path]) -> None:
        places = list(places)
        files = dict.fromkeys(file.resolve() for place in places for file in _files_at(place))
        with _opening:
            for file in _opened.keys() - files.keys():  # so that a deleted file gives its space back
                del _opened[file]
            by_file = {file: _segments_of(file) for file in files}
        self._segments = [segment for segments in by_file.values() for segment in segments]
        spaces = {segment.space: file for file, segments in by_file.items() for segment in segments}
        if len(spaces) > 1:
            raise mixed_spaces(spaces)
        if not spaces:
            raise NothingToSearchError(f"there is no embedding in {', '.join(map(str, places))} yet")
        (self.space,) = spaces
        self.version: str = self._segments[-1].rows["version"][-1].as_py()

    @classmethod
    def kept_in(cls, state: StateDirectory) -> "Collection":
        if not current_folder(state).is_dir():
            raise NothingToSearchError(
                "the daemon has kept no embeddings; set `embeddings: true` and run it, or search a file from `embed`"
            )
        return cls([current_folder(state)])

    def of_chip(self, chip: int) -> NDArray[np.float32] | None:
        found = [(s, row) for s in self._segments for row in np.flatnonzero(s.rows["chip"].to_numpy() == chip).tolist()]
        if len(found) > 1:
            raise UserError(f"{len(found)} rows have the chip {chip}; search one file, or give a coordinate")
        return _vector(*found[0]) if found else None

    def at(self, longitude: float, latitude: float) -> NDArray[np.float32]:
        """The newest chip there."""
        point, found = shapely.Point(longitude, latitude), list[tuple[datetime, int, Segment, int]]()
        for segment in self._segments:
            west, south, east, north = (segment.rows[edge].to_numpy() for edge in ("west", "south", "east", "north"))
            for row in np.flatnonzero(
                (west <= longitude) & (longitude <= east) & (south <= latitude) & (latitude <= north)
            ).tolist():
                match = _match(segment, row, 1)
                if match.geometry.intersects(point):
                    found.append((match.datetime or _LONG_AGO, len(found), segment, row))
        if not found:
            raise NothingToSearchError(
                f"no embedded chip covers longitude {longitude}, latitude {latitude}; check their order, or try a "
                "place that was clear and was sampled"
            )
        return _vector(*max(found)[2:])

    def nearest(self, embedding: NDArray[np.float32], count: int) -> list[Match]:
        """By cosine similarity. A place comes once, with its best date."""
        if not 1 <= count <= MOST_MATCHES:
            raise UserError(f"`count` is {count}; give 1 to {MOST_MATCHES}")
        query, asked = np.asarray(embedding / (np.linalg.norm(embedding) or 1), np.float32), 4 * count
        while True:
            places: dict[object, tuple[Segment, int, float]] = {}
            for segment, row, similarity in self._best(query, asked):
                places.setdefault(segment.rows["geometry"][row].as_py() or len(places), (segment, row, similarity))
                if len(places) == count:
                    break
            if len(places) == count or asked >= min(_MOST_CANDIDATES, sum(len(s.rows) for s in self._segments)):
                return [_match(*found) for found in places.values()]
            asked *= 4

    def _best(self, query: NDArray[np.float32], count: int) -> Iterator[tuple[Segment, int, float]]:
        found = [segment.nearest(query, count) for segment in self._segments]
        homes = np.repeat(np.arange(len(found)), [len(rows) for _, rows in found])
        similarities, rows = map(np.concatenate, zip(*found, strict=True))
        for at in np.argsort(-similarities, kind="stable")[:count]:
            yield self._segments[homes[at]], int(rows[at]), float(similarities[at])


def _files_at(place: Path) -> list[Path]:
    if not place.exists():
        raise UserError(f"there is no {place}; give a file that `embed` wrote, or a folder of them")
    return sorted(files_in(place, _SUFFIXES)) if place.is_dir() else [place]


def _segments_of(file: Path) -> list[Segment]:
    with suppress(FileNotFoundError):  # the daemon may have evicted it just now
        stamp = stamp_of(file)
        if _opened.get(file, ("",))[0] != stamp:
            _opened[file] = stamp, open_index(file)
        return _opened[file][1]
    return []


def _vector(segment: Segment, row: int) -> NDArray[np.float32]:
    return np.asarray(segment.vectors.reconstruct(int(row)))


def _match(segment: Segment, row: int, similarity: float) -> Match:
    fields = segment.rows.slice(row, 1).to_pylist()[0]
    described = {key: fields.get(key) for key in ("chip", "source", "datetime", "version", "thumbnail")}
    return Match(min(similarity, 1), geometry=shapely.from_wkb(fields["geometry"]), **described)
