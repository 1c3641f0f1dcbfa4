import json
import os

import numpy as np
import pytest
import requests
import torch
from PIL import Image

import stream_cssl
from stream_cssl import UserError
from stream_cssl.buffer.training_chips import sample_held_out
from stream_cssl.cli.versions import pin_version, serve_version
from stream_cssl.learning.update import Update
from tests.daemon.test_learn import stocked, with_weights_file
from tests.support.feeds import digital_numbers, flip_a_bit, tiles, write_raster
from tests.support.processes import cli, eventually, npy, running, status

ALWAYS_KEEP_THE_SPACE = {"enabled": False, "tolerance": 100}


def spoil(monkeypatch, how):
    def finish(update, finish=Update.finish):
        model = finish(update)
        how(model.encoder.readout.weight)
        return model

    monkeypatch.setattr(Update, "finish", finish)


def collapse(weight):
    weight[2:] = 0


def stored(feed):
    return sorted(int(folder.name[1:]) for folder in feed.state.encoders.iterdir())


def test_a_refused_candidate_neither_serves_nor_teaches_and_its_chips_are_remembered(feed, monkeypatch, caplog):
    feed.configure(gate={"enabled": True, "tolerance": 100})
    stocked(feed, 1).learn()
    with monkeypatch.context() as patched:
        spoil(patched, collapse)
        now = stocked(feed, 1).learn()
    assert (now["serving"], now["versions"], now["held_back_in_a_row"]) == ("v0001", 2, 1)
    assert "collapsed" in now["recent_tasks"][-1]["verdict_reason"] in caplog.text
    assert feed.card("v0002")["gate"]["outcome"] == "collapsed"
    assert (2,) in feed.rows("SELECT task FROM memory")
    now = stocked(feed, 1).learn()
    assert (now["serving"], now["held_back_in_a_row"], feed.card("v0003")["teacher"]) == ("v0003", 0, "v0001")


def test_a_refused_first_task_leaves_the_starting_weights(feed, monkeypatch):
    with_weights_file(feed)
    feed.configure(encoder={"weights": "start.safetensors"}, gate={"enabled": True, "tolerance": 100})
    with monkeypatch.context() as patched:
        spoil(patched, torch.Tensor.zero_)
        assert stocked(feed, 1).learn()["serving"] == "v0000"
    assert stocked(feed, 2).learn()["serving"] == "v0003"
    assert (feed.card("v0002")["parent"], feed.card("v0002")["teacher"]) == ("v0000", None)
    assert set(feed.card("v0003")["gate"]["scores"]) == {"candidate", "serving", "start"}


def test_the_gate_sees_held_out_chips_of_this_task_and_of_the_past(feed):
    buffer = stocked(feed, 3).buffer
    with feed.state.ledger() as ledger:
        chips = sample_held_out(feed.state, ledger, 129, 192, most=6)
    places = [int(np.abs(buffer[:] - chip).sum((1, 2, 3)).argmin()) for chip in chips]
    assert all(buffer.record(place).held_out for place in places)
    assert [place >= 128 for place in places] == [False] * 3 + [True] * 3


def test_versions_share_the_first_ones_space(feed):
    feed.configure(gate=ALWAYS_KEEP_THE_SPACE)
    stocked(feed, 3).learn()
    card = feed.card("v0003")
    assert card["space"] == card["compatibility"]["space"] == feed.card("v0001")["space"] == feed.status["space"]
    first, last = (stream_cssl.load_encoder(feed.state.encoders / name) for name in ("v0001", "v0003"))

    def agreement():
        return torch.cosine_similarity(first(feed.buffer[:]), last(feed.buffer[:])).mean()

    aligned = agreement()
    last.reset_alignment()
    assert aligned > 0.6 > 2 * agreement()


def write_probe(folder, tints=((1, 1, 1), (2, 1, 0.5))):
    for label, tint in enumerate(tints):
        (folder / f"Class {label}").mkdir(parents=True)
        chips = tiles((digital_numbers(label, 64) - 1000) * np.reshape(tint, (3, 1, 1)), 16).astype(np.uint16)
        np.save(folder / f"Class {label}" / "stack.npy", chips[:12])
        write_raster(folder / f"Class {label}" / "one.TIF", chips[12])
        (folder / f"Class {label}" / "Thumbs.db").touch()
    (folder / "__MACOSX").mkdir()
    return {"path": folder.name, "scale": 1e-4, "bands": ["red", "green", "blue"]}


def test_a_space_that_cannot_be_kept_is_given_up_loudly(feed, monkeypatch, caplog):
    feed.configure(gate={"enabled": False, "probe": write_probe(feed.folder / "probe")})
    stocked(feed, 1).learn()
    spoil(monkeypatch, torch.Tensor.zero_)
    now, card = stocked(feed, 1).learn(), feed.card("v0002")
    assert (card["compatibility"]["kept"], card["compatibility"]["measure"]) == (False, "probe")
    assert now["space"] == card["space"] != now["space_change"]["from"] == feed.card("v0001")["space"]
    assert "v0002 serves another embedding space" in caplog.text


def test_a_probe_decides_and_a_broken_one_stops_nothing(feed, monkeypatch, caplog):
    feed.configure(gate={"enabled": True, "probe": write_probe(feed.folder / "probe")})
    stocked(feed, 1).learn()
    gate = feed.card("v0001")["gate"]
    assert (gate["measure"], gate["examples"]) == ("probe", 26)
    assert gate["scores"]["candidate"] > 75
    spoil(monkeypatch, lambda _: (feed.folder / "probe" / "Class 1" / "one.TIF").write_text("cut short"))
    stocked(feed, 1).learn()
    assert feed.card("v0002")["gate"]["measure"] == "halves"
    assert "one.TIF" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"path": "absent"}, "no folder of class folders"), ({"scale": None}, r"one\.TIF.*add `scale`")],
)
def test_a_wrong_probe_is_refused_at_the_start(feed, changes, message):
    feed.configure(gate={"probe": write_probe(feed.folder / "probe") | changes})
    with pytest.raises(UserError, match=message):
        stocked(feed, 1).learn()
    assert feed.status["tasks"] == 0


def test_a_rollback_during_training_starts_the_task_again(feed, monkeypatch):
    stocked(feed).learn()

    def step(update, step=Update.step):
        if feed.status["serving"] == "v0002":
            serve_version(feed.config_file, None)
        return step(update)

    monkeypatch.setattr(Update, "step", step)
    assert stocked(feed, 1).learn()["serving"] == "v0003"
    assert feed.card("v0003")["teacher"] == "v0001"
    assert feed.rows("SELECT verdict FROM versions") == [("accepted",), ("rolled_back",), ("accepted",)]


def test_pruning_spares_the_pinned_the_serving_and_a_spaces_first(feed):
    feed.configure(gate=ALWAYS_KEEP_THE_SPACE, versions={"keep": 2}, train={"steps": 1})
    stocked(feed, 3).learn()
    pin_version(feed.config_file, "V3", True)
    assert stocked(feed, 4).learn()["versions"] == 7
    assert stored(feed) == [1, 3, 6, 7]
    with pytest.raises(UserError, match="v0002 has been pruned"):
        serve_version(feed.config_file, "2")
    serve_version(feed.config_file, "3")
    pin_version(feed.config_file, "3", False)
    assert feed.card(stocked(feed, 1).learn()["serving"])["teacher"] == "v0003"
    assert stored(feed) == [1, 3, 6, 7, 8]


def test_an_operators_mistakes_change_nothing(feed):
    with pytest.raises(UserError, match="run the daemon first"):
        pin_version(feed.config_file, "1", True)
    stocked(feed, 1).learn()
    with pytest.raises(UserError, match="no earlier version"):
        serve_version(feed.config_file, None)
    stocked(feed, 1).learn()
    flip_a_bit(feed.state.encoders / "v0001" / "model.safetensors")
    with pytest.raises(UserError, match="checksum"):
        serve_version(feed.config_file, None)
    assert feed.status["serving"] == "v0002"


@pytest.mark.skipif(os.environ.get("CI") != "true", reason="downloads weights; set CI=true to run it")
def test_the_daemon_refuses_a_bad_candidate_rolls_back_and_carries_on(feed, real_data):
    files = sorted((real_data / "eurosat" / "2750").glob("*/*.jpg"))
    files = list(np.random.default_rng(0).permutation(files))

    def add_scene():
        images = np.stack([np.array(Image.open(files.pop()))[:32, :32] for _ in range(400)])
        feed.add(values=images.reshape(20, 20, 32, 32, 3).transpose(4, 0, 2, 1, 3).reshape(3, 640, 640), **options)

    def configure(**train):
        feed.configure(
            chips={"size": 32},
            schedule={"max_chips": 400},
            encoder={"backbone": None, "weights": "default", "input_size": 32},
            train={"steps": 8, **train},
            gate={"enabled": True},
        )

    options = {"band_fields": {}, "west": 512_000}
    configure(off_diagonal=0, learning_rate=0.03, readout=False)
    add_scene()
    feed.ingest()
    assert feed.learn()["serving"] == "v0000"
    assert "Gate" in cli("status", feed.config_file).stdout

    configure()
    with running(feed.config_file) as daemon:

        def embed(**query):
            return requests.post(f"{daemon.url}/v1/embed", npy(feed.buffer[0]), params=query, timeout=60)

        for version in ("v0002", "v0003"):
            add_scene()
            daemon.wait_for(f"now serving {version}")
        space = embed().json()["space"]
        assert embed(version="v0002").json()["space"] == space
        assert "v0002 serves" in cli("versions", "rollback", feed.config_file).stdout
        eventually(lambda: embed().json()["version"] == "v0002")
        add_scene()
        daemon.wait_for("now serving v0004")
        assert (feed.card("v0004")["teacher"], embed(space=space).json()["version"]) == ("v0002", "v0004")
        assert embed(space=feed.card("v0000")["space"]).json()["version"] == "v0000"
        assert [embed(space="other").status_code, embed(space=space, version="v0000").status_code] == [404, 422]

        listed = json.loads(cli("versions", "list", feed.config_file, "--json").stdout)["versions"]
        assert [row["verdict"] for row in listed] == ["accepted", "refused", "accepted", "rolled_back", "accepted"]
        metrics = requests.get(f"{daemon.url}/metrics", timeout=60).text
        assert f'gate_verdicts_total{{outcome="{feed.card("v0001")["gate"]["outcome"]}"}} 1.0' in metrics
        assert f'space_info{{space="{space}"}} 1.0' in metrics
        assert "another embedding space" in cli("versions", "promote", feed.config_file, "1").stderr
        assert status(feed.config_file)["serving"] == "v0001"
        daemon.stop()


def test_a_probe_can_be_none_but_not_blank(feed):
    feed.configure(gate={"probe": "None"})
    assert feed.config.gate.probe is None
    feed.configure(gate={"probe": " "})
    with pytest.raises(UserError, match="give a folder"):
        feed.ingest()
