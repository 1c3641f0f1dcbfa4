import os
import pty
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import psutil
import pytest
import requests

from tests.support.processes import THIS_CHECKOUT, cli, eventually, npy, running

CHIP = npy(np.full((3, 16, 16), 0.1, np.float32))


def holder_of(feed, daemon, role):
    lock = str(feed.state.root / "locks" / role)
    return next(child for child in daemon.descendants if lock in [file.path for file in child.open_files()])


def all_gone(processes):
    with suppress(psutil.NoSuchProcess):
        return not any(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in processes)


def test_no_request_fails_while_versions_swap_and_the_other_roles_die(feed):
    feed.add()
    with running(feed.config_file) as daemon, ThreadPoolExecutor(3) as threads:
        daemon.wait_for("now serving v0001")
        url = daemon.url
        assert url.startswith("http://127.0.0.1:")
        for arguments in (["run"], ["ingest"], ["run", "--role", "learn"]):
            assert "already running" in cli(*arguments, feed.config_file, expect=1).stderr

        def ask_until(last):
            answers = {}

            def ask():
                response = requests.post(f"{url}/v1/embed", CHIP, timeout=60)
                assert response.status_code == 200, response.text
                embedding = answers.setdefault(response.json()["version"], response.json()["embeddings"])
                np.testing.assert_allclose(response.json()["embeddings"], embedding, atol=1e-4)
                return last in answers

            eventually(ask)
            return answers

        clients = [threads.submit(ask_until, "v0003") for _ in range(3)]
        feed.add()
        daemon.wait_for("now serving v0002")
        holder_of(feed, daemon, "ingest").kill()
        holder_of(feed, daemon, "learn").kill()
        feed.add()
        for client in clients:
            assert len({str(embedding) for embedding in client.result().values()}) == 3
        assert 'role_restarts_total{role="learn"} 1.0' in requests.get(f"{url}/metrics", timeout=60).text

        descendants = daemon.descendants
        daemon.process.kill()
        eventually(lambda: all_gone(descendants))
    assert feed.status["chips"] == 192


@pytest.mark.parametrize("how", ["SIGTERM", "Ctrl-C"])
def test_a_signal_saves_the_task_and_stops_everything(feed, how):
    feed.add()
    feed.configure(train={"epochs": 10_000})
    with running(feed.config_file) as daemon:
        daemon.wait_for("task 1: training")
        daemon.wait_for("listening")
        descendants = daemon.descendants
        if how == "Ctrl-C":
            os.killpg(daemon.process.pid, signal.SIGINT)
        daemon.stop()
        eventually(lambda: all_gone(descendants))
        step = daemon.wait_for(r"saved at step (\d+)")[1]
    with running(feed.config_file, "--role", "learn") as daemon:
        daemon.wait_for(f"resumes at step {step}\n")
        daemon.stop()


def test_a_client_that_is_still_sending_hears_why_it_was_refused(feed):
    feed.configure(serve={"max_body": "1MB"})
    with running(feed.config_file, "--role", "serve") as daemon:
        with pytest.raises(HTTPError, match="413"):
            urlopen(f"{daemon.url}/v1/embed", bytes(30_000_000))
        daemon.stop()


def test_a_task_closes_by_age(feed):
    feed.add()
    feed.configure(schedule={"max_chips": 1000, "max_age": "2s"})
    with running(feed.config_file) as daemon:
        daemon.wait_for("published v0001")
        daemon.stop()
    assert feed.rows("SELECT reason, last_chip FROM tasks") == [("age", 64)]


@pytest.mark.parametrize(("max_chips", "reason"), [(50, "max_chips"), (5000, "quota")])
def test_a_feed_larger_than_the_quota_trains_whole(feed, max_chips, reason):
    for _ in range(10):
        feed.add()
    feed.configure(buffer={"max_size": "400KB"}, schedule={"min_chips": 2, "max_chips": max_chips})
    cli("run", feed.config_file, "--until-idle")
    status = feed.status
    on_disk = sum(file.stat().st_size for file in feed.state.buffer.rglob("*") if file.is_file())
    assert status["buffer_bytes"] <= on_disk <= 400_000
    assert (status["scenes"], status["untrained_chips"], status["tasks_by_state"]["failed"]) == (10, 0, 0)
    assert len(feed.buffer[:]) == status["chips"] < 640
    assert feed.rows("SELECT reason FROM tasks WHERE id = 1") == [(reason,)]
    assert feed.rows("SELECT min(task) FROM memory") == [(1,)]
    trained = sum(feed.card(folder.name)["training"]["chips"] for folder in feed.state.encoders.iterdir())
    assert trained == 10 * sum(not feed.buffer.record(-index - 1).held_out for index in range(64))


def test_a_taken_port_ends_the_run_with_the_remedy(feed):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        feed.configure(serve={"port": taken.getsockname()[1]})
        assert "set another `serve.port`" in cli("run", feed.config_file, expect=1).stderr


def test_a_feed_that_cannot_be_listed_fails_a_batch_run(feed):
    feed.catalogue.unlink()
    assert "check the source's `url`" in cli("run", feed.config_file, "--until-idle", expect=1).stderr
    assert "failing" in cli("status", feed.config_file).stdout


def test_only_a_terminal_gets_progress_bars(feed):
    feed.add()
    assert "\x1b" not in cli("ingest", feed.config_file).stderr
    feed.add()
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*THIS_CHECKOUT, "run", feed.config_file, "--until-idle"], stderr=theirs, env=os.environ | {"TERM": "xterm"}
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            shown += piece
    assert process.wait() == 0
    assert "━" in shown.decode()


def test_the_demo_runs_offline_and_replaces_only_its_own_files(tmp_path):
    (tmp_path / "state").mkdir()
    assert "choose another folder" in cli("demo", "--out", tmp_path, expect=1).stderr
    shortened = (
        "from stream_cssl.demo import tour; from stream_cssl.cli.main import main;"
        "tour._CONFIG = tour._CONFIG.replace('epochs: 4', 'steps: 4'); main()"
    )
    result = cli(
        "demo",
        "--out",
        tmp_path / "demo",
        command=[sys.executable, "-c", shortened],
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
    )
    assert "generated" in result.stdout
    assert any(f"answered by {name}" in result.stdout for name in ("v0002", "v0003"))  # the gate decides
    assert "distilling from v0001" in result.stderr
    assert (tmp_path / "demo" / "demo.png").read_bytes().startswith(b"\x89PNG")
