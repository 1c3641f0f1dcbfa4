"""Which version serves, and which are kept. The serving version is always the newest accepted one."""

import json
import re
from typing import Any

from stream_cssl.errors import UserError
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import remove, replacing
from stream_cssl.state.ledger import Ledger

SNAPSHOT_FILE = "versions.json"
_UNACCEPTED_KEPT = 3


def founder_of(space: str) -> str:
    return space.partition("-")[0]


def listed(ledger: Ledger) -> list[dict[str, Any]]:
    """Those that are stored, oldest first."""
    rows = ledger.rows(
        "SELECT name AS version, task, published_at, verdict, reason, pinned, space, scores, card_checksum "
        "FROM versions WHERE NOT pruned ORDER BY number"
    )
    return [{**row, "pinned": bool(row["pinned"]), "scores": json.loads(row["scores"])} for row in rows]


def snapshot(ledger: Ledger) -> dict[str, Any]:
    """Call inside a transaction."""
    return {"serving": ledger.fact("serving"), "versions": listed(ledger)}


def write_snapshot(state: StateDirectory, ledger: Ledger) -> None:
    """For replicas, which have no ledger. The transaction keeps two writers in order."""
    with ledger.transaction():
        target, content = state.root / SNAPSHOT_FILE, json.dumps(snapshot(ledger), indent=1).encode()
        if not (target.exists() and target.read_bytes() == content):
            with replacing(target) as draft:
                draft.write_bytes(content)


def name_meant(typed: str) -> str | None:
    """v0003 for V3 or 3."""
    number = re.fullmatch(r"v?([0-9]{1,9})", typed.strip().lower())
    return f"v{int(number[1]):04d}" if number else None


def resolve(ledger: Ledger, typed: str) -> str:
    for name, pruned in ledger.rows("SELECT name, pruned FROM versions WHERE name = ?", name_meant(typed)):
        if pruned:
            raise UserError(f"{name} has been pruned; `versions list` shows those that are kept")
        return str(name)
    first, last = ledger.rows("SELECT min(name), max(name) FROM versions WHERE NOT pruned")[0]
    advice = f"name one of {first} to {last}" if first else "run the daemon first"
    raise UserError(f"there is no version {typed!r}; {advice}")


def serving_space(ledger: Ledger) -> str | None:
    space: str | None = ledger.value("SELECT space FROM versions WHERE name = ?", ledger.fact("serving"))
    return space


def serve(ledger: Ledger, name: str) -> str | None:
    """Call inside a transaction. Returns a warning if embeddings change their space."""
    before, old_space = ledger.fact("serving"), serving_space(ledger)
    ledger.execute(
        "UPDATE versions SET verdict = 'rolled_back', reason = 'an operator went back to ' || ?1 "
        "WHERE verdict = 'accepted' AND number > (SELECT number FROM versions WHERE name = ?1)",
        name,
    )
    ledger.execute(
        "UPDATE versions SET verdict = 'accepted', reason = 'an operator promoted it' "
        "WHERE name = ? AND verdict != 'accepted'",
        name,
    )
    ledger.set_fact("serving", name)
    if old_space in (None, space := serving_space(ledger)):
        return None
    ledger.count("space_changes")
    ledger.set_fact("space_change", {"version": name, "from": old_space, "last_there": before})
    return (
        f"{name} serves another embedding space, {space}. Indexes and classifiers built on {old_space} need "
        f"embedding again; until then, ask for ?version={before}"
    )


def prune(state: StateDirectory, ledger: Ledger, keep: int) -> list[str]:
    """Besides the newest, it spares the pinned, the starting weights, and the first and last that served a space."""
    with ledger.transaction():
        stored = listed(ledger)
        accepted = [row for row in stored if row["verdict"] == "accepted"]
        others = [row for row in stored if row["verdict"] != "accepted"]
        newest = [*accepted[-keep:], *others[-min(keep, _UNACCEPTED_KEPT) :]]
        served = [row for row in others if row["verdict"] == "rolled_back"] + accepted
        last_in_space = {row["space"]: row for row in served}
        kept = [*newest, *last_in_space.values(), *(row for row in stored if row["pinned"] or row["task"] is None)]
        spared = {ledger.fact("serving"), *(row["version"] for row in kept), *map(founder_of, last_in_space)}
        pruned = [row["version"] for row in stored if row["version"] not in spared]
        ledger.execute_many("UPDATE versions SET pruned = 1 WHERE name = ?", zip(pruned))
    write_snapshot(state, ledger)
    gone = {row["name"] for row in ledger.rows("SELECT name FROM versions WHERE pruned")}
    for folder in state.encoders.glob("v*"):  # also what a crash left behind
        if folder.name in gone:
            remove(folder)
    return pruned
