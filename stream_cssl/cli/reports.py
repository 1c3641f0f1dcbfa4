"""The commands that work beside a running daemon."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.table import Table

from stream_cssl.config.loading import load_config
from stream_cssl.errors import UserError
from stream_cssl.scheduling.boundaries import close_due_tasks
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.ledger import Ledger
from stream_cssl.state.scenes import quarantined, release_quarantined
from stream_cssl.state.summary import summarise
from stream_cssl.state.wording import TASK_COLUMNS, overview, task_rows


def ledger_of(config_file: Path) -> Ledger:
    return StateDirectory(load_config(config_file).state_dir).current_ledger()


def print_status(config_file: Path, as_json: bool) -> None:
    with ledger_of(config_file) as ledger:
        now = summarise(ledger)
    if as_json:
        print(json.dumps(asdict(now), indent=2))
        return
    lines = overview(now)
    width = max(len(name) for name, _ in lines)
    for name, text in lines:
        print(f"{name:<{width}}  {text}")
    if rows := task_rows(now):
        print()
        print_table(TASK_COLUMNS, rows)


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    # Without markup, so that text from a feed stays text.
    Console(markup=False, highlight=False, emoji=False).print(table)


def print_quarantine(config_file: Path, as_json: bool) -> None:
    with ledger_of(config_file) as ledger:
        scenes = quarantined(ledger)
    if as_json:
        print(json.dumps(scenes, indent=2))
    else:
        print("\n".join(f"{s['item']} ({s['source']})\n  {s['reason']}" for s in scenes) or "The quarantine is empty.")


def retry_quarantined(config_file: Path, item: str | None) -> None:
    with ledger_of(config_file) as ledger:
        count = release_quarantined(ledger, item)
    if item and not count:
        raise UserError(f"{item} is not in the quarantine; `quarantine list` shows the names")
    print(f"Queued {count} scene(s). A running daemon, or the next run, reads them again.")


def close_open_task(config_file: Path) -> None:
    config = load_config(config_file)
    with StateDirectory(config.state_dir).current_ledger() as ledger:
        closed = close_due_tasks(ledger, config.schedule, time.time(), remainder="manual")
    for task in closed:
        print(f"Closed task {task.id} with {task.chips:,} chips ({task.reason}).")
    print("A running daemon, or the next run, trains in order." if closed else "Every chip is in a task already.")
