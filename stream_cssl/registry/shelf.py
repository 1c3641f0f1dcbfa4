"""The stored versions at one moment, from the ledger or from a copy that has none."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from stream_cssl.errors import UserError
from stream_cssl.registry.card import CARD_FILE, Card, parse_card
from stream_cssl.registry.published import UnknownVersionError
from stream_cssl.state.catalogue import SNAPSHOT_FILE, name_meant, snapshot
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import read_checked
from stream_cssl.state.ledger import Ledger


@dataclass(frozen=True)
class Shelf:
    folder: Path
    serving: str | None
    versions: dict[str, dict[str, Any]]  # oldest first

    @classmethod
    def of(cls, state: StateDirectory) -> Self:
        with state.current_ledger() as ledger, ledger.transaction(writes=False):
            return cls.of_ledger(state, ledger)

    @classmethod
    def of_ledger(cls, state: StateDirectory, ledger: Ledger) -> Self:
        return cls._from(state, snapshot(ledger))

    @classmethod
    def of_copy(cls, copy: StateDirectory) -> Self:
        try:
            return cls._from(copy, json.loads((copy.root / SNAPSHOT_FILE).read_bytes()))
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            raise UserError(
                f"{copy.root} holds no whole {SNAPSHOT_FILE}; copy that and `encoders` there from the state directory"
            ) from None

    @classmethod
    def _from(cls, state: StateDirectory, taken: dict[str, Any]) -> Self:
        return cls(state.encoders, taken["serving"], {row["version"]: row for row in taken["versions"]})

    @property
    def accepted(self) -> list[str]:
        """Newest first: the serving version, then those that stand in for it if it is damaged."""
        return [name for name, row in reversed(self.versions.items()) if row["verdict"] == "accepted"]

    def card(self, name: str) -> Card:
        folder = self.folder / name
        return parse_card(read_checked(folder / CARD_FILE, self.versions[name]["card_checksum"]), folder)

    def choose(self, version: str | None = None, space: str | None = None) -> str:
        """That version, or the newest accepted one in that space, or the serving one."""
        space = space and space.strip().lower()
        if version is not None:
            name = name_meant(version)
            if name is None or name not in self.versions:
                raise UnknownVersionError(f"there is no version {version!r}, or it was pruned; {self._advice()}")
            if space not in (None, own := self.versions[name]["space"]):
                raise UserError(f"{name} is in the space {own}; leave `version` out")
            return name
        for name in self.accepted:
            if space in (None, self.versions[name]["space"]):
                return name
        raise UnknownVersionError(
            f"no accepted version has the space {space!r}; {self._advice()}"
            if space is not None
            else "no version has been published yet; `stream-cssl run CONFIG --until-idle` makes one"
        )

    def _advice(self) -> str:
        return f"those stored are {', '.join(self.versions)}" if self.versions else "run the daemon first"
