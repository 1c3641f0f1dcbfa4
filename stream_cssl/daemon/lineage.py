"""What the next task starts from: the serving version, or the configured starting weights."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import nn

from stream_cssl.buffer.shards import ShardReader
from stream_cssl.buffer.store import feed_shards, shard_of
from stream_cssl.config.schema import Config
from stream_cssl.errors import DamagedDataError
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.model import Model
from stream_cssl.registry.card import Card, Lineage
from stream_cssl.registry.files import Provenance, read_encoder, read_for_training
from stream_cssl.registry.published import UnknownVersionError, published_card, serving_then_older
from stream_cssl.registry.starting_weights import begin_lineage, starting_backbone, weights_name
from stream_cssl.registry.versions import StagedVersion
from stream_cssl.state.catalogue import write_snapshot
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.layout import ChipLayout, refuse_change
from stream_cssl.state.ledger import Ledger
from stream_cssl_connectors.scene import REFLECTANCE

logger = logging.getLogger(__name__)

# A first scene tells the card its units and resolution, so it is worth a short wait.
_WAIT_FOR_FIRST_SCENE_SECONDS = 15


@dataclass(frozen=True)
class Start:
    model: Encoder | Model
    lineage: Lineage
    version: str | None = None
    space: str | None = None


class LineageKeeper:
    def __init__(self, config: Config, state: StateDirectory, ledger: Ledger) -> None:
        self._config, self._state, self._ledger = config, state, ledger
        self._patient_until = time.monotonic() + _WAIT_FOR_FIRST_SCENE_SECONDS
        self._weights = weights_name(config.encoder)
        card = self._serving_card()
        if card and card.task is not None:
            for key, (stored, configured) in self._comparison(card).items():
                refuse_change(key, stored, configured)
        elif not (card and self._matches(card)):
            self._backbone  # noqa: B018 - weights that cannot be had should fail now, not at the first task

    @cached_property
    def _backbone(self) -> nn.Module:
        config = self._config
        return starting_backbone(config.encoder, config.chips.bands, config.input_size, config.train.seed)

    def publish_starting_weights(self) -> None:
        """Until a trained version serves, keep the configured pretrained weights serving."""
        if self._weights is None or self._has_trained():
            return
        card = self._serving_card()
        if card and self._matches(card):
            return
        if ChipLayout.read(self._ledger) is None and time.monotonic() < self._patient_until:
            return
        staged = StagedVersion.write(self._state, self._ledger, *self._begin(), Provenance())
        with self._ledger.transaction():
            staged.publish(self._state, self._ledger)
        write_snapshot(self._state, self._ledger)
        logger.info("published %s: the starting weights, %s", staged.card.version, self._weights)

    def start(self, layout: ChipLayout) -> Start:
        # A damaged version must not end learning for good, so the newest whole one before it teaches instead.
        for card in self._whole_cards():
            if card.task is None and not self._matches(card):
                break
            try:
                model = read_for_training(self._state.encoders / card.version, card)
                lineage = card.lineage.model_copy(update={"resolution": layout.resolution})
                return Start(model, lineage, card.version, card.space)
            except DamagedDataError as error:
                logger.error("%s; training goes on from an earlier version, or the starting weights", error)
        return Start(*self._begin())

    def starting_encoder(self) -> Encoder:
        """A copy of its own. The stored one comes first, since it needs no download."""
        name = self._ledger.value("SELECT name FROM versions WHERE task IS NULL ORDER BY number DESC LIMIT 1")
        with suppress(UnknownVersionError, DamagedDataError):
            card = published_card(self._state, self._ledger, name)
            if self._matches(card) or (self._weights and self._has_trained()):
                return read_encoder(self._state.encoders / name, card)
        return self._begin()[0]

    def _has_trained(self) -> bool:
        return bool(self._ledger.value("SELECT 1 FROM versions WHERE task AND verdict = 'accepted' LIMIT 1"))

    def _serving_card(self) -> Card | None:
        return next(self._whole_cards(), None)

    def _whole_cards(self) -> Iterator[Card]:
        for name in serving_then_older(self._ledger):
            try:
                yield published_card(self._state, self._ledger, name)
            except DamagedDataError as error:
                logger.error("%s", error)

    def _comparison(self, card: Card) -> dict[str, tuple[object, object]]:
        config, statistics = self._config, card.normalisation
        # timm may change a backbone's default weights, which is no change of the user's.
        follows_default = config.encoder.weights == "default" and card.weights and card.task is not None
        return {
            "encoder.backbone": (card.backbone, config.encoder.architecture),
            "encoder.weights": (card.weights or "none", card.weights if follows_default else self._weights or "none"),
            "encoder.input_size": (card.input_size, config.input_size),
            "encoder.mean": (list(statistics.mean), list(config.encoder.mean or statistics.mean)),
            "encoder.std": (list(statistics.std), list(config.encoder.std or statistics.std)),
            "chips.bands": (card.bands, config.chips.bands),
            "chips.size": (card.chip_size, config.chips.size),
        }

    def _matches(self, card: Card) -> bool:
        layout = ChipLayout.read(self._ledger)
        same_data = layout is None or (card.units == layout.units and card.resolution in (None, layout.resolution))
        return same_data and all(stored == configured for stored, configured in self._comparison(card).values())

    def _begin(self) -> tuple[Encoder, Lineage]:
        chips, layout = self._config.chips, ChipLayout.read(self._ledger)
        units = layout.units if layout else (REFLECTANCE,) * len(chips.bands)
        resolution = layout.resolution if layout else chips.resolution
        return begin_lineage(
            self._config.encoder,
            chips,
            self._config.input_size,
            deepcopy(self._backbone),
            units,
            resolution,
            self._first_chips,
        )

    def _first_chips(self) -> NDArray[np.float32]:
        return ShardReader(shard_of(self._state, feed_shards(self._ledger)[0])).pixels()
