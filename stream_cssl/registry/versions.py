"""Publishing versions."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.model import Model
from stream_cssl.registry.card import CARD_FILE, Card, Lineage
from stream_cssl.registry.files import Provenance, version_files
from stream_cssl.state.catalogue import serve
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import checksum, move_into_place, remove, write_files
from stream_cssl.state.ledger import Ledger


@dataclass(frozen=True)
class StagedVersion:
    folder: Path
    card: Card
    card_checksum: str

    @classmethod
    def write(
        cls, state: StateDirectory, ledger: Ledger, model: Encoder | Model, lineage: Lineage, provenance: Provenance
    ) -> "StagedVersion":
        name = _next_name(ledger, trained=provenance.task is not None)
        card, files = version_files(name, model, lineage, provenance)
        write_files(state.staging("learn") / name, files)
        return cls(state.staging("learn") / name, card, checksum(files[CARD_FILE]))

    def publish(self, state: StateDirectory, ledger: Ledger) -> str | None:
        """Call inside a transaction. Unless the gate refused it, it then serves. Returns any warning of a new space."""
        name, gate, fit = self.card.version, self.card.gate, self.card.compatibility
        refusal = gate and gate.reason
        scores = (gate.scores if gate else {}) | ({"points_lost": fit.points_lost} if fit else {})
        move_into_place(self.folder, state.encoders / name)
        ledger.execute(
            "INSERT INTO versions (number, name, task, published_at, card_checksum, verdict, reason, scores, space) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(int(name[1:]), name, self.card.task, time.time(), self.card_checksum),
            *("refused" if refusal else "accepted", refusal, json.dumps(scores), self.card.space),
        )
        if gate:
            ledger.count("gate_verdicts", label=gate.outcome)
        return None if refusal else serve(ledger, name)


def _next_name(ledger: Ledger, *, trained: bool) -> str:
    """Starting weights are v0000, so that task 1 gives v0001."""
    last = ledger.value("SELECT max(number) FROM versions")
    return f"v{int(trained) if last is None else last + 1:04d}"


def remove_uncommitted_version(state: StateDirectory, ledger: Ledger) -> None:
    for trained in (False, True):
        remove(state.encoders / _next_name(ledger, trained=trained))
