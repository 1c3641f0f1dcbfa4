"""Publishing versions and finding them again."""

import time
from dataclasses import dataclass
from pathlib import Path

from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.model import Model
from stream_cssl.registry.card import Card, Lineage
from stream_cssl.registry.files import CARD_FILE, Provenance, parse_card, version_files
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import checksum, move_into_place, read_checked, remove, write_files
from stream_cssl.state.ledger import Ledger


class UnknownVersionError(LookupError):
    pass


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

    def publish(self, state: StateDirectory, ledger: Ledger) -> None:
        """Call inside a transaction. The version serves once that commits."""
        name = self.card.version
        move_into_place(self.folder, state.encoders / name)
        ledger.execute(
            "INSERT INTO versions (number, name, task, published_at, card_checksum) VALUES (?, ?, ?, ?, ?)",
            int(name[1:]),
            name,
            self.card.task,
            time.time(),
            self.card_checksum,
        )
        ledger.set_fact("serving", name)


def _next_name(ledger: Ledger, *, trained: bool) -> str:
    """Starting weights are v0000, so that task 1 gives v0001."""
    last = ledger.value("SELECT max(number) FROM versions")
    return f"v{int(trained) if last is None else last + 1:04d}"


def remove_uncommitted_version(state: StateDirectory, ledger: Ledger) -> None:
    for trained in (False, True):
        remove(state.encoders / _next_name(ledger, trained=trained))


def published_card(state: StateDirectory, ledger: Ledger, name: str) -> Card:
    expected = ledger.value("SELECT card_checksum FROM versions WHERE name = ?", name)
    if expected is None:
        raise UnknownVersionError(name)
    return parse_card(read_checked(state.encoders / name / CARD_FILE, expected), state.encoders / name)


def serving_then_older(ledger: Ledger) -> list[str]:
    """The serving version, then those that stand in for it if it is damaged."""
    rows = ledger.rows(
        "SELECT name FROM versions WHERE name = ?1 OR (verdict = 'accepted' AND number < "
        "(SELECT number FROM versions WHERE name = ?1)) ORDER BY number DESC",
        ledger.fact("serving"),
    )
    return [row["name"] for row in rows]
