"""5,000 scenes and 100 versions through one daemon, from a server that misbehaves."""

import json
import random
import time
from itertools import count
from statistics import median

import psutil
import pytest
import requests

from tests.soak.feeds import grow
from tests.support.faults import RESET, faulty_server
from tests.support.feeds import Feed
from tests.support.processes import cli, eventually, npy, running

SCENES, SCENES_A_TASK, STAGES, FULL_FROM_STAGE = 5100, 50, 10, 3
SETTINGS = {
    "buffer": {"max_size": "60MB", "memory_chips": 2000},
    "embeddings": {"max_size": "30MB"},
    "schedule": {"min_chips": 40 * 64, "max_chips": SCENES_A_TASK * 64},
    "encoder": {"input_size": 16},
    "train": {"steps": 8},
    "gate": {"enabled": True},
    "versions": {"keep": 10},
    "ingest": {"readers": 2},
}


def spoil(number, item):
    if number % 200 == 0:
        return item | {"assets": item["assets"] | {"red": item["assets"]["red"] | {"href": "./corrupt.tif"}}}
    return item | {"properties": {"datetime": "last Tuesday"}} if number % 333 == 0 else item


def levels(feed, daemon):
    processes = [psutil.Process(daemon.process.pid), *daemon.descendants]
    metrics = requests.get(f"{daemon.url}/metrics", timeout=60).text.splitlines()
    return {
        "memory, MB": sum(process.memory_info().rss for process in processes) / 1e6,
        "open files": sum(process.num_fds() for process in processes),
        "disk, MB": sum(path.lstat().st_size for path in feed.state.root.rglob("*")) / 1e6,
        "metric series": sum(not line.startswith("#") for line in metrics),
    }


def timings(feed):
    began = time.perf_counter()
    with running(feed.config_file) as daemon:
        for sign in ("now serving", "source .*new scene", "now embedding with"):
            daemon.wait_for(sign)
        start_up = time.perf_counter() - began
        daemon.stop()
    began = time.perf_counter()
    for _ in range(3):
        cli("status", feed.config_file)
    return {"start-up, s": start_up, "status, s": (time.perf_counter() - began) / 3}


@pytest.mark.usefixtures("only_in_full")
def test_a_year_leaves_the_daemon_as_large_as_it_was(feed, tmp_path):
    seeded, faults, outage_until = random.Random(0), count(), 0

    def interfere(_):
        if time.monotonic() < outage_until or seeded.random() < 0.002:
            next(faults)
            return seeded.choice([503, 500, RESET, (429, {"Retry-After": "1"})])
        return None

    def has_settled(scenes):
        now = feed.status
        busy = now["tasks_by_state"]["waiting"] or now["unembedded_chips"] or now["open_chips"] >= SCENES_A_TASK * 64
        return now["scenes"] + now["quarantined"] >= scenes and not busy

    (feed.catalogue.parent / "corrupt.tif").write_bytes(b"II*\0" + bytes(500))
    early, samples = Feed(tmp_path / "early"), []
    with faulty_server(feed.catalogue.parent, interfere) as url:
        feed.configure({"url": f"{url}/catalog.json", "poll_every": "1s"}, **SETTINGS)
        with running(feed.config_file) as daemon:
            for stage in range(1, STAGES + 1):
                grow(feed, scenes := SCENES * stage // STAGES, spoil=spoil)
                outage_until = time.monotonic() + 2
                eventually(lambda scenes=scenes: time.sleep(0.5) or has_settled(scenes), 600)
                for _ in range(20):
                    requests.post(f"{daemon.url}/v1/embed", npy(feed.buffer[-4:]), timeout=60).raise_for_status()
                for path in ("", f"v1/search?chip={feed.rows('SELECT max(id) FROM chips')[0][0]}", "metrics"):
                    requests.get(f"{daemon.url}/{path}", timeout=60).raise_for_status()
                samples.append(levels(feed, daemon))
                print(scenes, feed.status["versions"], json.dumps(samples[-1]), flush=True)
                if stage == FULL_FROM_STAGE:
                    assert feed.status["chips"] < feed.status["scenes"] * 64
                    cli("backup", feed.config_file, early.state.root)
            daemon.stop()
    assert " ended (" not in daemon.log
    cli("verify", feed.config_file)
    now = feed.status
    print({key: now[key] for key in ("scenes", "quarantined", "tasks", "versions")}, next(faults), "faults")
    print(feed.rows("SELECT verdict, count(*), count(DISTINCT space), total(NOT pruned) FROM versions GROUP BY 1"))
    assert now["scenes"] >= 5000
    assert now["versions"] >= 100

    (tmp_path / "silent").mkdir()
    for each in (early, feed):
        each.configure({"type": "folder", "path": str(tmp_path / "silent")}, **SETTINGS)
    rounds = [[timings(each) for each in (early, feed)] for _ in range(3)]
    first, last = ({key: median(r[side][key] for r in rounds) for key in rounds[0][0]} for side in range(2))
    first |= samples[FULL_FROM_STAGE - 1]
    last |= {key: max(sample[key] for sample in samples[FULL_FROM_STAGE:]) for key in samples[0]}
    print(json.dumps({key: (first[key], last[key]) for key in first}))
    assert [key for key in first if last[key] > 1.1 * first[key]] == []
