"""SIGKILL at seeded random moments, against a run that nobody disturbed."""

import multiprocessing
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from fastapi.testclient import TestClient

from stream_cssl import load_encoder
from stream_cssl.daemon.role import RoleContext
from stream_cssl.serving.app import create_app
from stream_cssl.upkeep.verifying import verify
from tests.soak.feeds import grow
from tests.support.feeds import Feed
from tests.support.processes import npy

# Forked from a process that has the imports, so that a new life begins at once.
LIVES = multiprocessing.get_context("forkserver")
LIVES.set_forkserver_preload([__name__, "stream_cssl.daemon.learn", "stream_cssl.daemon.ingest", "torch._dynamo"])
CHIP = np.full((1, 3, 16, 16), 0.1, np.float32)


def stocked(folder, scenes):
    feed = Feed(folder)
    grow(feed, scenes, side=64)
    feed.configure(
        encoder={"input_size": 16},
        checkpoint_every="0.05s",
        gate={"enabled": True},
        train={"steps": 8},
        versions={"keep": 1000},
    )
    feed.state.prepare()
    return feed


def live(feed, role, until_idle=False):
    feed.run(role, RoleContext(until_idle))


def kill_after(feed, role, sign_of_work, delay):
    before, life = sign_of_work(), LIVES.Process(target=live, args=(feed, role))
    life.start()
    try:
        deadline = time.monotonic() + 120
        while not sign_of_work() - before:
            assert life.is_alive() and time.monotonic() < deadline, f"{role} died by itself, or found no work"
            time.sleep(0.002)
        time.sleep(delay)
    finally:
        life.kill()
        life.join()
    assert life.exitcode == -9


def outcome(feed):
    names = [name for (name,) in feed.rows("SELECT name FROM versions WHERE NOT pruned")]
    return {
        "chips": feed.rows("SELECT chips.id, item, cell_column, cell_row FROM chips JOIN scenes ON scenes.id = scene"),
        "pixels": feed.buffer[:].tobytes(),
        "tasks": feed.rows("SELECT id, first_chip, last_chip, reason, state FROM tasks"),
        "memory": feed.rows("SELECT chip FROM memory"),
        "versions": feed.rows("SELECT name, verdict, space FROM versions"),
        "weights": [feed.card(name)["checksum"] for name in names],
        "files": sorted(str(file.relative_to(feed.state.root)) for file in feed.state.root.glob("[bce]*/**/*")),
    }


def test_kills_change_nothing(tmp_path, full, caplog):
    (of_ingest, of_learn), scenes = ((70, 65), 240) if full else ((2, 2), 20)
    clean, feed, seeded = stocked(tmp_path / "clean", scenes), stocked(tmp_path / "killed", scenes), random.Random(0)

    def staged_versions():
        with suppress(FileNotFoundError):
            return {path.stat().st_mtime_ns for path in feed.state.staging("learn").glob("v*")}
        return set()

    def counted(name):
        return lambda: set(feed.rows(f"SELECT total(value) FROM counters WHERE name = '{name}'"))

    def kill_ingest(delays):
        for delay in delays:
            kill_after(feed, "ingest", counted("chips_stored"), delay)
        feed.ingest()

    def ask(client):
        answers = {}
        while not finished.wait(0.1):
            response = client.post("/v1/embed", content=npy(CHIP))
            assert response.status_code == 200 or (response.status_code == 503 and not answers), response.text
            if response.status_code == 200:
                answers[response.json()["version"]] = response.json()["embeddings"]
        return answers

    moments = [(counted("training_steps"), seeded.uniform(0, 0.2)) for _ in range(of_learn)]
    moments += [(staged_versions, seeded.uniform(0, 0.05)) for _ in range(of_learn)]
    seeded.shuffle(moments)
    finished = threading.Event()
    with TestClient(create_app(feed.config)) as client, ThreadPoolExecutor(2) as threads:
        asking = threads.submit(ask, client)
        try:
            ingesting = threads.submit(kill_ingest, [seeded.uniform(0, 0.03) for _ in range(of_ingest)])
            for sign_of_work, delay in moments:
                kill_after(feed, "learn", sign_of_work, delay)
            ingesting.result()
            # Not here, where the server's thread would draw from the same random generator.
            (last := LIVES.Process(target=live, args=(feed, "learn", True))).start()
            last.join()
        finally:
            finished.set()
    clean.ingest()
    clean.learn()

    found, wanted = outcome(feed), outcome(clean)
    assert [part for part in wanted if found[part] != wanted[part]] == []
    assert verify(feed.state, lambda *_: None)[1] == []
    assert "cannot load" not in caplog.text
    assert asking.result()
    for version, embeddings in asking.result().items():
        np.testing.assert_allclose(embeddings, load_encoder(feed.state.encoders / version)(CHIP), atol=1e-4)
    print(f"\n{of_ingest + len(moments)} kills; {len(found['chips'])} chips, {len(found['tasks'])} tasks")
