"""A summary in words, the same on the terminal and on the status page."""

from datetime import UTC, datetime
from typing import Any

from pydantic import ByteSize

from stream_cssl.state.summary import Summary

TASK_COLUMNS = ("Task", "Chips", "Closed by", "State", "Version", "Losses")
VERSION_COLUMNS = ("Version", "Task", "Made (UTC)", "State", "Score", "Space")
BOUNDARIES = {
    "max_chips": "it was full",
    "age": "it was old enough",
    "drift": "the feed shifted",
    "manual": "an operator closed it",
    "quota": "the buffer was full",
    "idle": "the feed was drained",
}


def overview(now: Summary) -> list[tuple[str, str]]:
    size = ByteSize(now.buffer_bytes).human_readable(decimal=True)
    full = "; full, so ingest waits for training" if now.buffer_full else ""
    thinned = f", {now.thinned_scenes:,} thinned" if now.thinned_scenes else ""
    return [
        ("Serving", f"{now.serving} ({now.versions:,} published)" if now.serving else "nothing yet"),
        *([("Space", _space_text(now))] if now.space else []),
        *([("Gate", _refusals_text(now))] if now.held_back_in_a_row else []),
        ("Scenes", f"{now.scenes:,} stored, {now.pending_scenes:,} pending, {now.quarantined:,} quarantined{thinned}"),
        ("Buffer", f"{now.chips:,} chips and {now.memory_chips:,} in the replay memory, {size}{full}"),
        ("Tasks", ", ".join(f"{count:,} {state}" for state, count in now.tasks_by_state.items())),
        *([("Embeddings", f"{now.unembedded_chips:,} chips to go")] if now.unembedded_chips else []),
        ("Next task", f"{now.open_chips:,} chips so far"),
        *((f"Source {source['name']}", _source_health(source)) for source in now.sources),
    ]


def _space_text(now: Summary) -> str:
    change = now.space_change
    note = " since {version}; not comparable with {from}, which {last_there} gave" if change else ""
    return f"{now.space}{note.format_map(change or {})}"


def _refusals_text(now: Summary) -> str:
    refused = [task for task in now.recent_tasks if task["verdict"] == "refused"]
    last = "; {version} because {verdict_reason}".format_map(refused[-1]) if refused else ""
    return f"held back the last {now.held_back_in_a_row:,} version(s){last}"


def _source_health(source: dict[str, Any]) -> str:
    if source["error"]:
        return f"failing: {source['error']}"
    if source["listed_at"] is None:
        return "not listed yet"
    notes = [f"listed at {datetime.fromtimestamp(source['listed_at'], UTC):%Y-%m-%d %H:%M:%S} UTC"]
    if source["lag"]:
        notes.append(f"{source['lag']:,} more to come")
    if source["gaps"]:
        notes.append(f"{source['gaps']:,} gap(s) in its offsets")
    if source["retrying"]:
        notes.append(f"{source['retrying']:,} scene(s) wait for a retry: {source['retry_reason']}")
    return "; ".join(notes)


def task_rows(now: Summary) -> list[tuple[str, ...]]:
    return [
        (str(t["id"]), f"{t['chips']:,}", t["reason"], task_state(t), t["version"] or "", losses_text(t["losses"]))
        for t in now.recent_tasks
    ]


def task_state(task: dict[str, Any]) -> str:
    if task["state"] == "waiting" and task["steps"]:
        return f"step {task['step']:,} of {task['steps']:,}"
    if task["verdict"] in ("refused", "rolled_back"):
        return f"{task['verdict'].replace('_', ' ')}: {task['verdict_reason']}"
    return f"failed: {task['error']}" if task["error"] else str(task["state"])


def version_row(version: dict[str, Any], serving: str | None) -> tuple[str, ...]:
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


def losses_text(losses: dict[str, float]) -> str:
    return ", ".join(f"{term} {value:.1f}" for term, value in losses.items())
