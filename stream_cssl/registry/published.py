"""Finding published versions, without torch."""

from stream_cssl.errors import UserError
from stream_cssl.registry.card import CARD_FILE, Card, parse_card
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import read_checked
from stream_cssl.state.ledger import Ledger


class UnknownVersionError(UserError):
    pass


def published_card(state: StateDirectory, ledger: Ledger, name: str) -> Card:
    expected = ledger.value("SELECT card_checksum FROM versions WHERE name = ? AND NOT pruned", name)
    if expected is None:
        raise UnknownVersionError(f"there is no version {name}, or it was pruned")
    return parse_card(read_checked(state.encoders / name / CARD_FILE, expected), state.encoders / name)


def serving_then_older(ledger: Ledger) -> list[str]:
    """The serving version, then those that stand in for it if it is damaged."""
    rows = ledger.rows("SELECT name FROM versions WHERE verdict = 'accepted' AND NOT pruned ORDER BY number DESC")
    return [row["name"] for row in rows]
