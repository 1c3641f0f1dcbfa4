"""Showing each stored scene to the shift detector, in order and once."""

import logging
import sqlite3
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from stream_cssl.buffer.training_chips import sample_feed
from stream_cssl.errors import DamagedDataError, UserError
from stream_cssl.learning.devices import place
from stream_cssl.learning.encoder import Encoder
from stream_cssl.registry.tensors import tensors_to_bytes
from stream_cssl.scheduling.novelty import CHIPS_IN_A_SIGNATURE, Judgement, Witness, can_witness, judge, signature_of
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import checksum
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger
from stream_cssl.state.summary import closed_through
from stream_cssl_connectors.scene import BRIGHTNESS, REFLECTANCE
from stream_cssl_connectors.sensors import VISIBLE_BANDS, common_name

logger = logging.getLogger(__name__)

_AS_WHITE_AS_CLOUD = {REFLECTANCE: 0.25, BRIGHTNESS: 0.8}


class Watcher:
    def __init__(
        self, state: StateDirectory, ledger: Ledger, fixed_encoder: Callable[[], Encoder], device: torch.device
    ) -> None:
        self._state, self._ledger, self._fixed_encoder, self._device = state, ledger, fixed_encoder, device

    def catch_up(self, check_stop: Callable[[], None]) -> int:
        """Returns the last chip that has been seen."""
        ledger = self._ledger
        through, newest = max(ledger.fact("watched_through") or 0, closed_through(ledger)), ledger.total("chips_stored")
        while through < newest:
            check_stop()
            first = through + 1
            (scene,) = ledger.rows(
                "SELECT scenes.id, item, acquired_at, chips, mask, coalesce(clear_share, 1) AS clear_share "
                "FROM scenes JOIN chips ON scene = scenes.id WHERE chips.id = ?",
                first,
            )
            last_chip = "SELECT max(id) FROM chips WHERE id BETWEEN ?1 AND ?1 + ?2 AND scene = ?3"
            through = ledger.value(last_chip, first, scene["chips"], scene["id"])
            judgement = self._judge(scene, first, through)
            with ledger.transaction():
                ledger.set_fact("watched_through", through)
                if judgement:
                    self._record(judgement)
            if judgement and judgement.shifted:
                logger.info("the feed has shifted: %s and the two scenes before it are new", scene["item"])
        return through

    @cached_property
    def _encoder(self) -> Encoder | None:
        try:
            encoder = self._fixed_encoder()
        except UserError as error:
            logger.error("no shifts are found until a restart, since the starting weights are missing: %s", error)
            return None
        # Signatures of other weights would look like a shift.
        digest = checksum(tensors_to_bytes(encoder.state_dict()) + str(encoder.input_size).encode())
        with self._ledger.transaction():
            if self._ledger.fact("watching_with") != digest:
                self._ledger.execute("DELETE FROM witnesses")
                self._ledger.set_fact("watching_with", digest)
        return place(encoder, self._device)

    def _judge(self, scene: sqlite3.Row, first: int, last: int) -> Judgement | None:
        if self._encoder is None:
            return None
        witnesses = [
            Witness(row["first_chip"], row["acquired_at"], np.frombuffer(row["signature"], "<f4"))
            for row in self._ledger.rows("SELECT * FROM witnesses ORDER BY first_chip")
        ]
        try:
            chips = sample_feed(self._state, self._ledger, first, last, CHIPS_IN_A_SIGNATURE)
        except DamagedDataError:  # training reports it
            return None
        layout, clear_share = ChipLayout.read(self._ledger), scene["clear_share"]
        if layout and scene["mask"] is None:
            clear = ~looks_like_cloud(chips, layout)
            chips, clear_share = chips[clear], float(clear.mean())
        if not can_witness(witnesses, scene["acquired_at"], len(chips), clear_share):
            return None
        with torch.no_grad():
            signature = signature_of(self._encoder(torch.from_numpy(chips)).cpu().numpy())
        return (
            judge(witnesses, Witness(first, scene["acquired_at"], signature)) if np.isfinite(signature).all() else None
        )

    def _record(self, judgement: Judgement) -> None:
        ledger, oldest, newest = self._ledger, judgement.witnesses[0], judgement.witnesses[-1]
        signature = newest.signature.astype("<f4").tobytes()
        ledger.execute("INSERT INTO witnesses VALUES (?, ?, ?)", newest.place, newest.acquired_at, signature)
        ledger.execute("DELETE FROM witnesses WHERE first_chip < ?", oldest.place)
        ledger.set_fact("drift_score", judgement.score)
        if judgement.shifted:
            ledger.execute("INSERT INTO shifts VALUES (?, ?)", oldest.place, newest.place)
            ledger.count("feed_shifts")


def looks_like_cloud(chips: NDArray[np.float32], layout: ChipLayout) -> NDArray[np.bool_]:
    """Half the chip is white in every visible band. So is snow, which only a mask can tell apart."""
    white = [
        chips[:, at] >= _AS_WHITE_AS_CLOUD[unit]
        for at, (band, unit) in enumerate(zip(layout.bands, layout.units, strict=True))
        if unit in _AS_WHITE_AS_CLOUD and common_name(band) in VISIBLE_BANDS
    ]
    return np.all(white, axis=0).mean((1, 2)) >= 0.5 if white else np.zeros(len(chips), np.bool_)
