"""The SQLite ledger. It holds the truth: a file that it does not name does not exist."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from stream_cssl.errors import UserError

FORMAT = 2
# Script n takes a ledger from format n to n + 1.
_MIGRATIONS = ("schema.sql", "format2.sql")
_BUSY_TIMEOUT_SECONDS = 120


class Ledger:
    """One connection, for one thread."""

    def __init__(self, path: Path | None) -> None:
        """Open a ledger file, or with None an empty ledger in memory."""
        self._db = sqlite3.connect(path or ":memory:", timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None)
        self._db.row_factory = sqlite3.Row
        self._db.execute("PRAGMA synchronous = FULL")
        self._db.execute("PRAGMA foreign_keys = ON")
        if self.format > FORMAT:
            raise UserError(f"{path} has format {self.format}, newer than this release's {FORMAT}; upgrade stream-cssl")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    @property
    def format(self) -> int:
        return int(self.value("PRAGMA user_version"))

    def migrate(self) -> None:
        self._db.execute("PRAGMA journal_mode = WAL")
        for done in range(self.format, FORMAT):
            script = files(__package__).joinpath(_MIGRATIONS[done]).read_text()
            self._db.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {done + 1}; COMMIT;")

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[None]:
        """All or nothing. Without `writes`, a consistent view that blocks nobody."""
        try:
            self._db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield
            self._db.commit()
        finally:
            self._db.rollback()

    def execute(self, sql: str, *parameters: object) -> int:
        """Returns the number of rows changed."""
        return self._db.execute(sql, parameters).rowcount

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._db.executemany(sql, rows)

    def rows(self, sql: str, *parameters: object) -> list[sqlite3.Row]:
        return self._db.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: object) -> Any:
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    def fact(self, name: str) -> Any:
        return json.loads(self.value("SELECT value FROM facts WHERE name = ?", name) or "null")

    def set_fact(self, name: str, value: object) -> None:
        self.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))

    def count(self, name: str, amount: float = 1, label: str = "") -> None:
        self.execute(
            "INSERT INTO counters VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value",
            name,
            label,
            amount,
        )

    def counts(self, name: str) -> dict[str, float]:
        return {row["label"]: row["value"] for row in self.rows("SELECT * FROM counters WHERE name = ?", name)}

    def total(self, name: str) -> int:
        return int(sum(self.counts(name).values()))
