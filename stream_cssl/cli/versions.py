"""`versions list`, `promote`, `rollback` and `pin`. They work beside a running daemon."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from stream_cssl.cli.reports import ledger_of, print_table
from stream_cssl.config.loading import load_config
from stream_cssl.errors import UserError
from stream_cssl.registry.card import MODEL_FILE, TRAINING_FILE
from stream_cssl.registry.published import published_card
from stream_cssl.state import catalogue
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import read_checked
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger


def list_versions(config_file: Path, as_json: bool) -> None:
    with ledger_of(config_file) as ledger, ledger.transaction(writes=False):
        serving, versions = ledger.fact("serving"), catalogue.listed(ledger)
    if as_json:
        print(json.dumps({"serving": serving, "versions": versions}, indent=2))
    elif versions:
        columns = ("Version", "Task", "Made (UTC)", "State", "Score", "Space")
        print_table(columns, [_row(version, serving) for version in versions])
        for version in versions:
            if version["reason"]:
                print(f"{version['version']}: {version['reason']}")
    else:
        print("There is no version yet.")


def _row(version: dict[str, Any], serving: str) -> tuple[str, ...]:
    state = "serving" if version["version"] == serving else version["verdict"].replace("_", " ")
    score = version["scores"].get("candidate")
    return (
        version["version"],
        str(version["task"] or ""),
        f"{datetime.fromtimestamp(version['published_at'], UTC):%Y-%m-%d %H:%M}",
        state + ", pinned" * version["pinned"],
        "" if score is None else f"{score:.1f}",
        version["space"],
    )


def serve_version(config_file: Path, typed: str | None) -> None:
    """With no name, the accepted version before the serving one."""
    state = StateDirectory(load_config(config_file).state_dir)
    with state.current_ledger() as ledger, ledger.transaction():
        name = _previous(ledger) if typed is None else catalogue.resolve(ledger, typed)
        _check_can_serve(state, ledger, name)
        warning = catalogue.serve(ledger, name)
    print(f"{name} serves, and the next task starts from it.")
    if warning:
        print(f"warning: {warning}", file=sys.stderr)


def _previous(ledger: Ledger) -> str:
    accepted = [row["version"] for row in catalogue.listed(ledger) if row["verdict"] == "accepted"]
    if len(accepted) < 2:
        raise UserError("there is no earlier version to go back to; `versions list` shows what `promote` can serve")
    return str(accepted[-2])


def _check_can_serve(state: StateDirectory, ledger: Ledger, name: str) -> None:
    card, layout = published_card(state, ledger, name), ChipLayout.read(ledger)
    read_checked(state.encoders / name / MODEL_FILE, card.checksum)
    read_checked(state.encoders / name / TRAINING_FILE, card.training_checksum)
    if layout and (card.bands, card.units, card.chip_size) != (layout.bands, layout.units, layout.size):
        raise UserError(f"{name} was made for other bands, units or chips than the buffer holds; name a later version")


def pin_version(config_file: Path, typed: str, pinned: bool) -> None:
    with ledger_of(config_file) as ledger, ledger.transaction():
        name = catalogue.resolve(ledger, typed)
        ledger.execute("UPDATE versions SET pinned = ? WHERE name = ?", pinned, name)
    print(f"{name} is pinned, and is never pruned." if pinned else f"{name} is no longer pinned.")
