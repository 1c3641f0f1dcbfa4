"""`verify` and `backup`."""

from pathlib import Path
from typing import Annotated

import typer

from stream_cssl.cli.arguments import ConfigFile
from stream_cssl.errors import UserError


def verify(config: ConfigFile) -> None:
    """Check the ledger, chips, checkpoints, versions and embeddings for damage."""
    from stream_cssl.cli.terminal import counting
    from stream_cssl.config.loading import load_config
    from stream_cssl.state.directory import StateDirectory
    from stream_cssl.upkeep import verifying

    state = StateDirectory(load_config(config).state_dir)
    with counting("checked") as progress:
        found = verifying.verify(state, progress)
    _report(state.root, *found)


def backup(config: ConfigFile, folder: Annotated[Path, typer.Argument(help="A new folder.")]) -> None:
    """Copy the state directory, also while the daemon runs, and verify the copy."""
    from stream_cssl.cli.terminal import counting
    from stream_cssl.config.loading import load_config
    from stream_cssl.state.directory import StateDirectory
    from stream_cssl.upkeep.backup import back_up

    state, target = StateDirectory(load_config(config).state_dir), folder.expanduser().resolve()
    with counting("checked") as progress:
        found = back_up(state, target, progress)
    _report(target, *found)


def _report(folder: Path, checked: int, problems: list[str]) -> None:
    for problem in problems:
        print(problem)
    if problems:
        raise UserError(f"{len(problems):,} of {checked:,} things in {folder} are damaged; each line says what to do")
    print(f"{folder} is whole: {checked:,} things checked.")
