"""Every tile with the classes that it shows, dealt into training, validation and test."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import torch

from stream_cssl.errors import UserError
from stream_cssl.learning.batches import derive_seed
from stream_cssl.replay.images import Window
from stream_cssl.replay.voc.datasets import MaskedSet, Pair
from stream_cssl.replay.voc.legend import Legend, legend_of_values
from stream_cssl.replay.voc.masks import open_mask, values_in
from stream_cssl.replay.voc.settings import DataSettings
from stream_cssl.segmentation.protocol import VOID, tile_windows

K = TypeVar("K", bound=Hashable)

_TEST_SHARE = 0.2
_FEWEST_FILES_TO_SPLIT = 10


@dataclass(frozen=True)
class Tile:
    pair: Pair
    shape: tuple[int, ...]  # of the whole mask
    top: int
    left: int
    height: int
    width: int
    classes: frozenset[int]  # without the background

    @property
    def window(self) -> Window:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


@dataclass(frozen=True)
class Catalogue:
    legend: Legend
    parts: dict[str, list[Tile]]
    found: int  # tiles, before `max_images`
    shares_files: bool  # between parts


def catalogue_of(data: MaskedSet, settings: DataSettings) -> Catalogue:
    """The same for every seed, so that what is tuned on validation has seen no seed's test images."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        scanned = {
            part: [tile for tiles in pool.map(lambda pair: _scan(pair, settings.tile_size), pairs) for tile in tiles]
            for part, pairs in data.parts.items()
        }
    values = {value for tiles in scanned.values() for tile in tiles for value in tile.classes}
    legend = data.legend or legend_of_values(values)
    if len(legend.names) < 3:
        raise UserError(
            f"{data.root} has {len(legend.names) - 1} class(es) besides the background (0) and void (255), and "
            "learning in steps needs two; label more classes, or name the values in classes.txt"
        )
    parts = {part: list(filter(None, (_labelled(t, legend) for t in tiles))) for part, tiles in scanned.items()}
    found = sum(map(len, parts.values()))
    for part, share in (("test", _TEST_SHARE), ("validation", settings.validation_share)):
        if part not in parts:
            parts["train"], parts[part] = _set_aside(parts["train"], share, (settings.split_seed, part))
    for part, tiles in parts.items():
        order = _stratified(
            {tile: tile.classes for tile in tiles}, {tile: _name(tile) for tile in tiles}, settings.split_seed
        )
        chosen = set(order[: settings.max_images])
        parts[part] = [tile for tile in tiles if tile in chosen]
    files = [pair for tiles in parts.values() for pair in {tile.pair for tile in tiles}]
    ordered = {part: parts[part] for part in ("train", "validation", "test")}
    return Catalogue(legend, ordered, found, shares_files=len(set(files)) < len(files))


def _scan(pair: Pair, tile_size: int) -> list[Tile]:
    """Their `classes` are still mask values."""
    with open_mask(pair.mask) as (shape, read):
        return [
            Tile(pair, shape, y.start, x.start, y.stop - y.start, x.stop - x.start, values_in(read((y, x))))
            for y, x in tile_windows(shape[0], shape[1], tile_size)
        ]


def _labelled(tile: Tile, legend: Legend) -> Tile | None:
    classes = set()
    for value in tile.classes:
        if (label := legend.class_of(value)) is None:
            raise UserError(
                f"{tile.pair.mask} has the value {value}, which is no known class; "
                f"list every value in classes.txt, with lines like `{value} water` or `{value} void`"
            )
        classes.add(label)
    return replace(tile, classes=frozenset(classes - {0, VOID})) if classes != {VOID} else None


def _name(tile: Tile) -> tuple[str, int, int]:
    return tile.pair.image.stem.lower(), tile.top, tile.left


def _set_aside(tiles: Sequence[Tile], share: float, seed: object) -> tuple[list[Tile], list[Tile]]:
    """Whole files where there are enough, since neighbouring tiles are alike."""
    by_file = len({tile.pair for tile in tiles}) >= _FEWEST_FILES_TO_SPLIT
    units = [_name(tile)[: 1 if by_file else None] for tile in tiles]
    classes: dict[tuple[object, ...], frozenset[int]] = defaultdict(frozenset)
    for unit, tile in zip(units, tiles, strict=True):
        classes[unit] |= tile.classes
    order = _stratified(classes, {unit: unit for unit in classes}, seed)
    kept = set(order[: max(len(order) - math.ceil(share * len(order)), 1)])
    placed = list(zip(units, tiles, strict=True))
    return [tile for unit, tile in placed if unit in kept], [tile for unit, tile in placed if unit not in kept]


def _stratified(classes: Mapping[K, frozenset[int]], names: Mapping[K, object], seed: object) -> list[K]:
    """A random order, of which every stretch has each class in proportion. An image counts for its rarest."""
    frequency = Counter(label for labels in classes.values() for label in labels)
    lots = {key: derive_seed(seed, names[key]) for key in classes}
    strata = defaultdict(list)
    for key in sorted(classes, key=lots.__getitem__):
        strata[min(classes[key], key=lambda label: (frequency[label], label), default=0)].append(key)
    places = {key: rank / len(keys) for keys in strata.values() for rank, key in enumerate(keys)}
    return sorted(classes, key=lambda key: (places[key], lots[key]))
