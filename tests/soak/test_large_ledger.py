"""The ledger and the buffer at ten million chips. The shards are links to one, so it takes little disk."""

import time
from statistics import median

import numpy as np
import pytest
from fastapi.testclient import TestClient

from stream_cssl.buffer.training_chips import sample_held_out
from stream_cssl.serving.app import create_app
from tests.support.feeds import digital_numbers
from tests.support.processes import cli

CHIPS_A_SCENE = 1024


def multiply(feed, scenes):
    """Copies of the first scene, up to that many."""
    known = feed.status["scenes"]
    numbers = f"WITH RECURSIVE n(i) AS (SELECT {known} UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {scenes})"
    with feed.state.ledger() as ledger, ledger.transaction():
        stored, added = ledger.total("chips_stored"), scenes - known
        first = f"({stored} + (i - {known}) * {CHIPS_A_SCENE})"
        kept = "source, item, discovered_at, round, state, platform, crs, scaling, chips, cells"
        for statement in (
            f"scenes (id, key, acquired_at, pass_at, {kept}) SELECT i + 1, i, i, i, {kept} FROM n, scenes WHERE id = 1",
            f"shards SELECT printf('chips/%012d', {first} + 1), {first} + 1, chips, bytes, checksum, stored_at "
            "FROM n, shards WHERE first_chip = 1",
            f"chips SELECT {first} + id, i + 1, cell_column, cell_row, held_out FROM n CROSS JOIN chips "
            f"WHERE id <= {CHIPS_A_SCENE}",
        ):
            ledger.execute(f"{numbers} INSERT INTO {statement}")
        ledger.count("chips_stored", added * CHIPS_A_SCENE)
        for (path,) in ledger.rows("SELECT path FROM shards WHERE first_chip > ?", stored):
            (feed.state.buffer / path).symlink_to("000000000001")


def milliseconds(work, repeats=3):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - began))
    return round(median(times), 1)


@pytest.mark.usefixtures("only_in_full")
def test_ten_million_chips(feed):
    feed.configure(schedule={"backlog_chips": 10**8})
    feed.add(values=digital_numbers(0, 512))
    feed.ingest()
    random = np.random.default_rng(0)
    for scenes in (100, 10_000):
        multiply(feed, scenes)
        buffer = feed.buffer
        assert len(buffer) == scenes * CHIPS_A_SCENE
        np.testing.assert_array_equal(buffer[-1], buffer[CHIPS_A_SCENE - 1])
        feed.add(values=digital_numbers(scenes, 512))
        with TestClient(create_app(feed.config)) as client, feed.state.ledger() as ledger:
            calls = {
                "status": (lambda: cli("status", feed.config_file),),
                "/metrics": (lambda: client.get("/metrics").raise_for_status(),),
                "/": (lambda: client.get("/").raise_for_status(),),
                "open_buffer": (lambda: feed.buffer,),
                "buffer[i]": (lambda b=buffer: b[random.integers(len(b))], 200),
                "record(i)": (lambda b=buffer: b.record(random.integers(len(b))), 200),
                "exam": (lambda b=buffer: sample_held_out(feed.state, ledger, len(b) - 20_000, len(b), 512), 1),
                "ingest of a scene": (lambda: cli("ingest", feed.config_file), 1),
            }
            print(len(buffer), {name: milliseconds(*call) for name, call in calls.items()})
        print("ledger, MB:", feed.state.ledger_file.stat().st_size / 1e6)
        assert feed.status["scenes"] == scenes + 1
