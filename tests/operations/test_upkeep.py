import shutil

import numpy as np
import pytest
import torch

import stream_cssl
from stream_cssl import UserError
from stream_cssl.learning.update import Update
from stream_cssl.upkeep.backup import back_up
from stream_cssl.upkeep.verifying import verify
from tests.daemon.test_learn import stop_after
from tests.support.feeds import flip_a_bit
from tests.support.processes import cli


def quietly(*_):
    pass


@pytest.fixture
def mid_task(trained, monkeypatch):
    trained.configure(embeddings=True)
    trained.add()
    trained.ingest()
    trained.run("embed")
    stop_after(trained, 2, monkeypatch)
    return trained


def test_verify_finds_a_flipped_bit_anywhere(mid_task):
    root, random = mid_task.state.root, np.random.default_rng(0)
    assert "is whole" in cli("verify", mid_task.config_file).stdout
    patterns = ("buffer.zarr/chips/*65/**/*", "buffer.zarr/memory/0*/**/*", "checkpoints/*", "encoders/v0001/*")
    files = [file for pattern in patterns for file in root.glob(pattern) if file.is_file()]
    assert len(files) == 5 + 5 + 1 + 3
    for file, at in [
        *((file, at) for file in files for at in (0, random.random(), 1)),
        (next(root.glob("embeddings/v*/0*")), 0.2),
    ]:
        flip_a_bit(file, at)
        (problem,) = verify(mid_task.state, quietly)[1]
        assert str(file.relative_to(root).parts[0]) in problem
        flip_a_bit(file, at)
    shutil.rmtree(root / "encoders/v0002")
    assert "v0002/card.json is missing" in cli("verify", mid_task.config_file, expect=1).stdout
    with (root / "ledger.sqlite").open("r+b") as ledger:
        ledger.seek(4096 * 5)
        ledger.write(b"\xff" * 4096)
    result = cli("verify", mid_task.config_file, expect=1)
    assert "ledger.sqlite" in result.stdout + result.stderr


def test_a_restored_backup_goes_on_to_the_same_weights(mid_task, tmp_path, monkeypatch):
    copytree, chips = shutil.copytree, mid_task.buffer[:]

    def while_the_daemon_goes_on(source, *arguments, **options):
        if source == mid_task.state.staging("backup"):
            mid_task.learn()  # which replaces the replay memory and removes the checkpoint
        return copytree(source, *arguments, **options)

    with monkeypatch.context() as patched:
        patched.setattr(shutil, "copytree", while_the_daemon_goes_on)
        assert back_up(mid_task.state, tmp_path / "backup", quietly)[1] == []
    wanted = mid_task.card("v0003")["checksum"]
    assert "name a new folder" in cli("backup", mid_task.config_file, tmp_path / "backup", expect=1).stderr

    shutil.rmtree(mid_task.state.root)
    shutil.copytree(tmp_path / "backup", mid_task.state.root, symlinks=True)
    assert mid_task.rows("SELECT step FROM tasks WHERE checkpoint IS NOT NULL") == [(2,)]
    assert stream_cssl.search(mid_task.config_file, chip=150)[0].chip == 150
    assert mid_task.ingest()["chips"] == 192
    mid_task.learn()
    assert mid_task.card("v0003")["checksum"] == wanted
    np.testing.assert_array_equal(mid_task.buffer[:], chips)


@pytest.mark.parametrize("fits", [8, 0])
def test_a_task_that_runs_out_of_memory_trains_with_smaller_batches(trained, monkeypatch, fits):
    def greedy(update):
        torch.empty(2**60 if update.batch_size > fits else 1, dtype=torch.uint8)
        return step(update)

    step = Update.step
    monkeypatch.setattr(Update, "step", greedy)
    trained.add()
    trained.ingest()
    if fits:
        assert trained.learn()["serving"] == "v0003"
        assert trained.card("v0003")["training"]["recipe"]["batch_size"] == 8
    else:
        with pytest.raises(UserError, match="ran out of memory"):
            trained.learn()
        assert (trained.status["serving"], trained.status["tasks_by_state"]["waiting"]) == ("v0002", 1)
