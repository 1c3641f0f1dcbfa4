import os
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

import stream_cssl
from stream_cssl import UserError
from stream_cssl.buffer.training_chips import load_memory
from stream_cssl.daemon import lineage
from stream_cssl.daemon.role import RoleContext
from stream_cssl.daemon.stopping import Stopped
from stream_cssl.learning.update import Update
from stream_cssl.registry.versions import StagedVersion
from stream_cssl.state.layout import ChipLayout
from tests.support.feeds import Feed, digital_numbers, flip_a_bit


def stocked(feed, scenes=2):
    for _ in range(scenes):
        feed.add()
    feed.ingest()
    return feed


def with_weights_file(feed):
    save_file(timm.create_model("test_resnet").state_dict(), feed.folder / "start.safetensors")
    feed.configure(encoder={"weights": "start.safetensors"})


def stop_after(feed, steps, monkeypatch):
    context, step, taken = RoleContext(until_idle=True), Update.step, []

    def counted(update):
        taken.append(step(update))
        context.stop.requested = len(taken) >= steps
        return taken[-1]

    with monkeypatch.context() as patched, pytest.raises(Stopped):
        patched.setattr(Update, "step", counted)
        feed.run("learn", context)


@pytest.mark.parametrize(("method", "term"), [("cbt", "ewc"), ("cassle", "distillation")])
def test_the_benchmarks_other_methods_run_in_the_daemon(feed, method, term):
    feed.configure(train={"method": method})
    assert stocked(feed).learn()["serving"] == "v0002"
    assert feed.card("v0002")["losses"][term] > 0


def test_each_task_publishes_a_version_distilled_from_the_last(feed):
    status = stocked(feed, 3).learn()
    assert (status["tasks"], status["versions"], status["serving"]) == (3, 3, "v0003")
    first, last = feed.card("v0001"), feed.card("v0003")
    assert (first["parent"], first["teacher"], first["task"], first["losses"]["common"]) == (None, None, 1, None)
    assert (last["parent"], last["teacher"], last["task"]) == ("v0002", "v0002", 3)
    assert all(last["losses"][term] > 0 for term in ("ssl", "common", "specific"))
    assert (last["bands"], last["units"], last["resolution"]) == (["red", "green", "blue"], ["reflectance"] * 3, 10)
    assert last["normalisation"] == first["normalisation"]
    assert last["compatibility"]["space"] == feed.card("v0002")["space"]
    held_out = sum(feed.buffer.record(index).held_out for index in range(64))
    assert 0 < held_out == 64 - first["training"]["chips"]
    assert feed.learn() == status


def test_the_memory_holds_true_copies_from_every_task(feed):
    stocked(feed, 3).learn()
    with feed.state.ledger() as ledger:
        memory = load_memory(feed.state, ledger, ChipLayout.read(ledger))
    assert set(memory.tasks) == {1, 2, 3}
    assert len(list(feed.state.buffer.glob("memory/0*"))) == 1
    for pixels, chip in zip(memory.pixels, memory.records[:, 0], strict=True):
        np.testing.assert_allclose(pixels, feed.buffer[chip - 1], atol=1e-6)
        assert not feed.buffer.record(chip - 1).held_out


def test_a_version_loads_anywhere_and_notices_damage(feed, tmp_path):
    stocked(feed, 1).learn()
    folder = (feed.state.encoders / "v0001").rename(tmp_path / "elsewhere")
    encoder, chips = stream_cssl.load_encoder(folder), feed.buffer[:4]
    together = encoder(torch.from_numpy(chips)).numpy()
    np.testing.assert_allclose(encoder(chips[2]), together[2], atol=1e-5)
    flip_a_bit(folder / "model.safetensors")
    with pytest.raises(UserError, match="checksum"):
        stream_cssl.load_encoder(folder)


def test_starting_weights_serve_before_any_task_and_do_not_teach(feed):
    with_weights_file(feed)
    feed.add(values=digital_numbers(0, 32))
    feed.ingest()
    assert (feed.learn()["serving"], feed.status["tasks"]) == ("v0000", 0)
    (feed.folder / "start.safetensors").unlink()
    assert stocked(feed, 1).learn()["versions"] == 2
    assert (feed.card("v0001")["parent"], feed.card("v0001")["teacher"]) == ("v0000", None)


def test_starting_weights_serve_on_a_silent_feed_and_follow_its_units(feed, monkeypatch):
    monkeypatch.setattr(lineage, "_WAIT_FOR_FIRST_SCENE_SECONDS", 0)
    with_weights_file(feed)
    assert feed.learn()["serving"] == "v0000"
    feed.add(values=(digital_numbers(0) // 16).astype(np.uint8), band_fields={})
    feed.ingest()
    card = feed.card(feed.learn()["serving"])
    assert (card["task"], card["units"]) == (1, ["brightness"] * 3)


def test_other_units_are_normalised_by_measurement(feed):
    feed.add(values=digital_numbers(0).astype(np.float32), band_fields={})
    feed.configure(source={"unit": "kelvin"})
    feed.ingest()
    feed.learn()
    np.testing.assert_allclose(feed.card("v0001")["normalisation"]["mean"], digital_numbers(0).mean((1, 2)), rtol=1e-4)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ({"backbone": "resnet19"}, "did you mean resnet1"),
        ({"weights": "absent.pth"}, "no such file.*local file, or to `none`"),
        ({"backbone": "resnet18", "weights": "resnet18.nonsense"}, r"resnet18\.a1_in1k"),
        ({"backbone": "inception_v3", "input_size": 16}, "input_size"),
    ],
)
def test_an_impossible_encoder_is_refused_at_the_start(feed, encoder, message):
    feed.configure(encoder=encoder)
    with pytest.raises(UserError, match=message):
        feed.learn()


def test_a_lineage_keeps_its_backbone(feed):
    stocked(feed, 1).learn()
    feed.configure(encoder={"backbone": "test_vit"})
    with pytest.raises(UserError, match=r"encoder\.backbone.*new `state_dir`"):
        feed.learn()


def test_a_task_too_large_for_the_machine_is_refused(feed):
    feed.configure(chips={"size": 1024}, schedule={"max_chips": 10**7})
    with pytest.raises(UserError, match=r"lower `schedule\.max_chips`"):
        feed.learn()


@pytest.mark.parametrize("checkpoint", ["whole", "damaged"])
def test_a_stopped_task_ends_in_the_same_version(feed, tmp_path, monkeypatch, caplog, checkpoint):
    caplog.set_level("INFO")
    undisturbed = stocked(Feed(tmp_path / "undisturbed"))
    undisturbed.learn()
    stop_after(stocked(feed), 6, monkeypatch)
    (file,) = feed.state.checkpoints.iterdir()
    if checkpoint == "damaged":
        flip_a_bit(file)
    feed.learn()
    assert ("task 2 resumes at step 3" if checkpoint == "whole" else "checkpoint is damaged") in caplog.text
    assert feed.card("v0002")["checksum"] == undisturbed.card("v0002")["checksum"]
    assert feed.rows("SELECT * FROM curves") == undisturbed.rows("SELECT * FROM curves")
    assert not list(feed.state.checkpoints.iterdir())


def test_a_checkpoint_of_another_recipe_is_not_used(feed, monkeypatch):
    stop_after(stocked(feed, 1), 2, monkeypatch)
    feed.configure(train={"projector_size": 16})
    assert feed.learn()["serving"] == "v0001"


def test_a_crash_while_publishing_publishes_nothing(feed, monkeypatch):
    def publish_then_crash(*arguments):
        publish(*arguments)
        raise RuntimeError("power cut")

    publish = StagedVersion.publish
    with monkeypatch.context() as patched, pytest.raises(RuntimeError):
        patched.setattr(StagedVersion, "publish", publish_then_crash)
        stocked(feed, 1).learn()
    assert (feed.status["serving"], feed.status["memory_chips"]) == (None, 0)
    assert feed.learn()["serving"] == "v0001"


def test_a_diverged_task_leaves_the_serving_version_and_the_stream_goes_on(feed):
    stocked(feed, 1).learn()
    feed.configure(train={"learning_rate": 1e30})
    status = stocked(feed, 1).learn()
    assert (status["serving"], status["tasks_by_state"]["failed"]) == ("v0001", 1)
    feed.configure()
    card = feed.card(stocked(feed, 1).learn()["serving"])
    assert (card["task"], card["teacher"]) == (3, "v0001")


def test_a_damaged_shard_costs_only_its_own_chips(feed):
    feed.configure(schedule={"max_chips": 128})
    flip_a_bit(min(stocked(feed).state.buffer.glob("chips/*/pixels/c.*")))
    assert 50 < feed.card(feed.learn()["serving"])["training"]["chips"] < 64


def test_a_task_with_nothing_to_train_on_fails_alone(feed):
    min(stocked(feed).state.buffer.glob("chips/*/pixels/c.*")).unlink()
    assert [task["state"] for task in feed.learn()["recent_tasks"]] == ["failed", "trained"]


@pytest.mark.parametrize("file", ["model.safetensors", "training.safetensors", "card.json"])
def test_a_damaged_teacher_gives_way_to_an_earlier_version(feed, file):
    stocked(feed).learn()
    flip_a_bit(feed.state.encoders / "v0002" / file)
    assert feed.card(stocked(feed, 1).learn()["serving"])["teacher"] == "v0001"


@pytest.mark.skipif(os.environ.get("CI") != "true", reason="downloads weights; set CI=true to run it")
def test_the_default_encoder_is_pretrained_resnet18(feed):
    feed.configure(encoder={"backbone": None, "weights": "default", "input_size": None})
    stocked(feed, 1).learn()
    assert (feed.card("v0001")["weights"], feed.card("v0001")["input_size"]) == ("resnet18.a1_in1k", 64)
    published = timm.create_model("resnet18.a1_in1k", pretrained=True)
    start, trained = (stream_cssl.load_encoder(feed.state.encoders / name).backbone for name in ("v0000", "v0001"))
    assert torch.equal(start.conv1.weight, published.conv1.weight)
    assert not torch.equal(trained.conv1.weight, published.conv1.weight)
    assert torch.equal(trained.bn1.running_mean, published.bn1.running_mean)


def test_the_manuals_example_runs(feed, monkeypatch):
    stocked(feed, 1).learn()
    monkeypatch.chdir(feed.folder)
    manual, names = (Path(__file__).parents[2] / "docs" / "python.md").read_text(), {}
    exec(manual.partition("```python")[2].partition("```")[0], names)
    assert names["embeddings"].shape == (32, feed.card("v0001")["embedding_size"])
