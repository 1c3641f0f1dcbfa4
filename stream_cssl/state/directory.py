"""Where everything lies in a state directory, and who may write there."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from stream_cssl.errors import UserError
from stream_cssl.state.durable import make_folder, remove
from stream_cssl.state.ledger import FORMAT, Ledger


@dataclass(frozen=True)
class StateDirectory:
    root: Path

    @property
    def ledger_file(self) -> Path:
        return self.root / "ledger.sqlite"

    @property
    def buffer(self) -> Path:
        return self.root / "buffer.zarr"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def encoders(self) -> Path:
        return self.root / "encoders"

    @property
    def embeddings(self) -> Path:
        return self.root / "embeddings"

    def staging(self, role: str) -> Path:
        """Where a role assembles files before it moves them into place."""
        return self.root / "staging" / role

    def clear_staging(self, role: str) -> None:
        remove(self.staging(role))
        make_folder(self.staging(role))

    def prepare(self) -> None:
        """Create the directory, or bring it up to this release's format."""
        make_folder(self.root / "locks")
        with FileLock(self.root / "locks" / "prepare"):
            has_ledger = self.ledger_file.exists() and self.ledger_file.stat().st_size
            if not has_ledger and (any(self.buffer.glob("*/*/zarr.json")) or any(self.encoders.glob("*/card.json"))):
                # With an empty ledger, every stored file would be swept away as uncommitted.
                raise UserError(
                    f"{self.root} holds chips or encoders but no ledger.sqlite; restore it, or use a new `state_dir`"
                )
            with Ledger(self.ledger_file) as ledger, ExitStack() as roles:
                if 0 < ledger.format < FORMAT:  # an older daemon could not go on with the new format
                    for role in ("ingest", "learn", "embed", "serve"):
                        roles.enter_context(self.lock(role))
                ledger.migrate()
                self._fill_in_spaces(ledger)

    def _fill_in_spaces(self, ledger: Ledger) -> None:
        for (name,) in ledger.rows("SELECT name FROM versions WHERE space IS NULL"):
            space = name
            with suppress(OSError, ValueError, LookupError, TypeError):
                space = str(json.loads((self.encoders / name / "card.json").read_bytes())["space"])
            ledger.execute("UPDATE versions SET space = ? WHERE name = ?", space, name)

    def current_ledger(self) -> Ledger:
        """For a command that may be the first to run after an upgrade."""
        with self.ledger() as ledger:
            if ledger.format < FORMAT:
                self.prepare()
        return self.ledger()

    def ledger(self) -> Ledger:
        """Opens an empty stand-in where nothing has run yet, so that looking creates nothing."""
        if self.ledger_file.exists():
            ledger = Ledger(self.ledger_file)
            if ledger.format:
                return ledger
        ledger = Ledger(None)
        ledger.migrate()
        return ledger

    @contextmanager
    def lock(self, role: str) -> Iterator[None]:
        """The kernel releases the lock when its process dies, so there are no stale locks."""
        lock = FileLock(self.root / "locks" / role)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            raise UserError(
                f"another stream-cssl is already running on {self.root} (it holds the {role} lock); "
                "stop it first, or use another `state_dir`"
            ) from None
        try:
            yield
        finally:
            lock.release()
