"""`versions list`, `promote`, `rollback` and `pin`. They work beside a running daemon."""

import json
import sys
from pathlib import Path

from stream_cssl.cli.reports import ledger_of, print_table
from stream_cssl.config.loading import load_config
from stream_cssl.errors import UserError
from stream_cssl.registry.card import MODEL_FILE, TRAINING_FILE
from stream_cssl.registry.published import published_card
from stream_cssl.state import catalogue
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import check_file
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger
from stream_cssl.state.wording import VERSION_COLUMNS, version_row


def list_versions(config_file: Path, as_json: bool) -> None:
    with ledger_of(config_file) as ledger, ledger.transaction(writes=False):
        now = catalogue.snapshot(ledger)
    if as_json:
        print(json.dumps(now, indent=2))
    elif versions := now["versions"]:
        print_table(VERSION_COLUMNS, [version_row(version, now["serving"]) for version in versions])
        for version in versions:
            if version["reason"]:
                print(f"{version['version']}: {version['reason']}")
    else:
        print("There is no version yet.")


def serve_version(config_file: Path, typed: str | None) -> None:
    """With no name, the accepted version before the serving one."""
    state = StateDirectory(load_config(config_file).state_dir)
    with state.current_ledger() as ledger:
        with ledger.transaction():
            name = _previous(ledger) if typed is None else catalogue.resolve(ledger, typed)
            _check_can_serve(state, ledger, name)
            warning = catalogue.serve(ledger, name)
        catalogue.write_snapshot(state, ledger)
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
    check_file(state.encoders / name / MODEL_FILE, card.checksum)
    check_file(state.encoders / name / TRAINING_FILE, card.training_checksum)
    if layout and not card.takes(layout):
        raise UserError(f"{name} was made for other bands, units or chips than the buffer holds; name a later version")


def pin_version(config_file: Path, typed: str, pinned: bool) -> None:
    with ledger_of(config_file) as ledger, ledger.transaction():
        name = catalogue.resolve(ledger, typed)
        ledger.execute("UPDATE versions SET pinned = ? WHERE name = ?", pinned, name)
    print(f"{name} is pinned, and is never pruned." if pinned else f"{name} is no longer pinned.")
