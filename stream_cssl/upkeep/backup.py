"""A copy of the state directory as it was at one moment."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from stream_cssl.embedding.kept import current_folder
from stream_cssl.errors import UserError
from stream_cssl.state.catalogue import write_snapshot
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import make_folder, remove
from stream_cssl.upkeep.verifying import kept_embeddings, named_files, verify


def back_up(state: StateDirectory, target: Path, progress: Callable[[int, int], None]) -> tuple[int, list[str]]:
    """Returns what verifying the copy gives. The folder gets its name only once it is complete."""
    if not state.ledger_file.exists():
        raise UserError(f"{state.root} holds no ledger.sqlite, so there is nothing to back up; check `state_dir`")
    if target.is_relative_to(state.root) or (target.exists() and any(target.iterdir())):
        raise UserError(f"{target} is not empty, or lies in the state directory; name a new folder")
    if target.is_mount():
        raise UserError(f"{target} is a mount point; name a new folder in it")
    frozen, draft = state.staging("backup"), target.with_name(f".{target.name}.draft")
    with state.lock("backup"):
        try:
            state.clear_staging("backup")
            _freeze(state, frozen)
            remove(draft)
            shutil.copytree(frozen, draft, symlinks=True)
            copy = StateDirectory(draft)
            copy.prepare()
            with copy.ledger() as ledger:
                write_snapshot(copy, ledger)
            os.sync()
            draft.replace(target)
        except shutil.Error as error:
            raise UserError(f"the backup failed: {error.args[0][0][2]}; check the free space and permissions") from None
        finally:
            remove(frozen)
            remove(draft)
    return verify(StateDirectory(target), progress)


def _freeze(state: StateDirectory, folder: Path) -> None:
    """Stored files never change, so a hard link keeps one as it is. The write lock keeps them from being removed."""

    def link(path: Path) -> None:
        make_folder((copy := folder / path.relative_to(state.root)).parent)
        with suppress(FileNotFoundError):  # `verify` reports it, if it matters
            shutil.copytree(path, copy, copy_function=os.link) if path.is_dir() else copy.hardlink_to(path)

    with state.current_ledger() as lock, lock.transaction(), state.ledger() as ledger:
        ledger.execute("VACUUM INTO ?", str(StateDirectory(folder).ledger_file))
        groups = [*state.buffer.glob("zarr.json"), *state.buffer.glob("*/zarr.json")]
        for path in (*named_files(state, lock), *groups, *kept_embeddings(state)):
            link(path)
        if current_folder(state).is_symlink():
            make_folder(StateDirectory(folder).embeddings)
            current_folder(StateDirectory(folder)).symlink_to(current_folder(state).readlink())
