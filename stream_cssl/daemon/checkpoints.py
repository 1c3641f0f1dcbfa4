"""Saving a task's training state, and taking it up again."""

import json
import logging

from stream_cssl.errors import DamagedDataError
from stream_cssl.learning.update import Update
from stream_cssl.registry.tensors import read_tensors, tensors_to_bytes
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import checksum, move_into_place, remove, write_files
from stream_cssl.state.ledger import Ledger

logger = logging.getLogger(__name__)


def save_checkpoint(state: StateDirectory, ledger: Ledger, task: int, update: Update, inputs_digest: str) -> None:
    name, content = f"task-{task:06d}-step-{update.steps_taken}.safetensors", tensors_to_bytes(update.state_dict())
    write_files(state.staging("learn"), {name: content})
    move_into_place(state.staging("learn") / name, state.checkpoints / name)
    record = {"file": name, "checksum": checksum(content), "inputs": inputs_digest}
    ledger.execute("UPDATE tasks SET checkpoint = ? WHERE id = ?", json.dumps(record), task)
    sweep_checkpoints(state, ledger)


def resume(state: StateDirectory, ledger: Ledger, task: int, update: Update, inputs_digest: str) -> None:
    """Without a usable checkpoint the task starts again, which costs time and nothing else."""
    record = json.loads(ledger.value("SELECT checkpoint FROM tasks WHERE id = ?", task) or "null")
    if record and record["inputs"] != inputs_digest:
        logger.warning("task %d starts again, because its settings or chips changed since its checkpoint", task)
    elif record:
        try:
            update.load_state_dict(read_tensors(state.checkpoints / record["file"], record["checksum"]))
            logger.info("task %d resumes at step %d", task, update.steps_taken)
        except DamagedDataError:
            logger.warning("task %d starts again, because its checkpoint is damaged", task)


def sweep_checkpoints(state: StateDirectory, ledger: Ledger) -> None:
    wanted = ledger.rows("SELECT checkpoint FROM tasks WHERE state = 'waiting' AND checkpoint IS NOT NULL")
    names = {json.loads(row[0])["file"] for row in wanted}
    for file in state.checkpoints.glob("task-*.safetensors"):
        if file.name not in names:
            remove(file)
