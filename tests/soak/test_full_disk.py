import os
import subprocess
from contextlib import suppress

import numpy as np
import pytest
import requests

from tests.support.feeds import Feed
from tests.support.processes import cli, eventually, npy, running


@pytest.fixture
def small_disk(feed):
    feed.state.root.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", feed.state.root]).returncode:
        pytest.skip("a small file system cannot be mounted here")
    yield
    subprocess.run(["umount", "--lazy", feed.state.root], check=True)


@pytest.mark.usefixtures("only_in_full", "small_disk")
def test_a_full_disk_stops_nothing_but_progress(feed, tmp_path):
    feed.add()
    feed.configure(embeddings=True, train={"steps": 60})
    filler = feed.state.root / "filler"
    with running(feed.config_file) as daemon:
        daemon.wait_for("now serving v0001")
        chip = npy(feed.buffer[0])
        feed.add()
        daemon.wait_for("task 2: training")
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(os.urandom(4096))
        feed.add()
        daemon.wait_for("learn ended")
        for _ in range(50):
            assert requests.post(f"{daemon.url}/v1/embed", chip, timeout=60).json()["version"] == "v0001"
        assert "stream_cssl_disk_free_bytes" in requests.get(f"{daemon.url}/metrics", timeout=60).text
        assert requests.get(daemon.url, timeout=60).status_code == 200
        filler.unlink()
        daemon.wait_for("now serving v0003")
        eventually(lambda: feed.status["unembedded_chips"] == 0)
        daemon.stop()
    cli("verify", feed.config_file)

    clean = Feed(tmp_path / "clean")
    for _ in range(3):
        clean.add()
    clean.configure(train={"steps": 60})
    clean.ingest()
    clean.learn()
    np.testing.assert_array_equal(feed.buffer[:], clean.buffer[:])
    assert feed.card("v0003")["checksum"] == clean.card("v0003")["checksum"]
