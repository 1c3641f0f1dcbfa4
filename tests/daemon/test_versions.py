import json
import re

import numpy as np
import pytest
from PIL import Image

from stream_cssl import UserError, load_encoder
from stream_cssl.buffer import shards, training_chips
from stream_cssl.buffer.training_chips import load_memory, sample_memory
from stream_cssl.cli.diff import diff_versions
from stream_cssl.errors import DamagedDataError
from stream_cssl.state.layout import ChipLayout
from tests.daemon.test_learn import stocked, with_weights_file
from tests.support.feeds import flip_a_bit
from tests.support.processes import cli


@pytest.fixture
def trained(feed):
    feed.configure(buffer={"memory_share": 0.5})
    stocked(feed).learn()
    return feed


def memory(feed):
    with feed.state.ledger() as ledger:
        return load_memory(feed.state, ledger, ChipLayout.read(ledger)).pixels


def test_diff_ends_at_the_neighbours_that_both_versions_share(trained):
    found = json.loads(cli("versions", "diff", trained.config_file, "V0001", "2", "--json", cwd=trained.folder).stdout)
    chips, nearest = memory(trained), []
    for version in found["versions"]:
        embeddings = load_encoder(trained.state.encoders / version)(chips).double().numpy()
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        nearest.append(np.argsort(-embeddings @ embeddings.T)[:, 1:11])
    shared = 10 * np.mean([len(set(a) & set(b)) for a, b in zip(*nearest, strict=True)])
    assert (found["versions"], found["chips"]) == (["v0001", "v0002"], len(chips))
    assert found["layers"][-1]["neighbours_kept"] == pytest.approx(shared, abs=0.5)
    assert shared < 100
    assert [layer["name"] for layer in found["layers"]][-2:] == ["layer4.0", "embedding"]
    assert all(0.5 < layer["cka"] < 1 for layer in found["layers"])
    assert Image.open(trained.folder / "diff.png").format == "PNG"


def test_a_version_does_not_differ_from_itself(trained, capsys):
    diff_versions(trained.config_file, ("v2", "v2"), 20, trained.folder / "new" / "plot.SVG", False)
    rows = re.findall(r"(\d\.\d+) +([\d.]+)%", capsys.readouterr().out)
    assert set(rows) == {("1.000", "100.0")}
    assert "<svg" in (trained.folder / "new" / "plot.SVG").read_text()


def test_what_cannot_be_compared_is_explained(feed):
    def refused(message, *names, out="diff.png"):
        with pytest.raises(UserError, match=message):
            diff_versions(feed.config_file, names, 20, feed.folder / out, False)

    refused("run the daemon first", "1", "2")
    refused("ends in one of", "1", "2", out="config.yaml")
    assert not feed.state.root.exists()
    feed.add(values=np.full((3, 32, 32), 2000, np.uint16))
    feed.ingest()
    with_weights_file(feed)
    feed.learn()
    refused("memory holds 0 chips", "0", "0")
    feed.configure(encoder={"weights": "start.safetensors", "input_size": 64})
    feed.learn()
    refused("differ in `input_size`", "0", "1")
    refused("no version '../v0001'; name one of v0000 to v0001", "0", "../v0001")


def test_a_sample_spans_the_shards_and_survives_the_daemon_replacing_them(feed, monkeypatch):
    monkeypatch.setattr(training_chips, "chips_per_shard", lambda *_: 7)
    feed.configure(buffer={"memory_share": 0.5})
    stocked(feed).learn()

    def after_another_task(shard):
        monkeypatch.setattr(training_chips, "ShardReader", shards.ShardReader)
        stocked(feed, 1).learn()
        return shards.ShardReader(shard)

    monkeypatch.setattr(training_chips, "ShardReader", after_another_task)
    with feed.state.ledger() as ledger:
        whole, few = ({chip.tobytes() for chip in sample_memory(feed.state, ledger, most)} for most in (999, 9))
        assert whole == {chip.tobytes() for chip in memory(feed)}
        assert len(few & whole) == 9
        flip_a_bit(next(feed.state.buffer.glob("memory/*/pixels/c.*")))
        with pytest.raises(DamagedDataError):
            sample_memory(feed.state, ledger, 999)
