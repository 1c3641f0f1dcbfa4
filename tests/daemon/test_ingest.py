import pickle
import shutil
import time

import numpy as np
import pytest
import zarr

from stream_cssl import UserError
from stream_cssl.daemon import ingest
from stream_cssl.daemon.polling import Poller
from tests.support.faults import faulty_server
from tests.support.feeds import NORTH, WEST, Feed, digital_numbers, tiles
from tests.support.processes import cli, eventually


def test_the_buffer_holds_the_scenes_in_order_of_time(feed):
    for day in (9, 3, 5):
        feed.add(f"day-{day}", digital_numbers(day), day=day)
    feed.configure(ingest={"readers": 3})
    assert feed.ingest()["chips"] == 192

    buffer = pickle.loads(pickle.dumps(feed.buffer))
    expected = np.concatenate([tiles(digital_numbers(day) * 1e-4 - 0.1, 16) for day in (3, 5, 9)])
    assert (buffer[0].dtype, buffer.bands, buffer.resolution) == (np.float32, ("red", "green", "blue"), 10)
    for index in (0, -1, np.int64(64), slice(None), slice(60, 130), slice(None, None, -7), slice(5, 5)):
        np.testing.assert_allclose(buffer[index], expected[index], atol=1e-6)
    np.testing.assert_array_equal(np.stack(list(buffer)), buffer[:])
    with pytest.raises(IndexError):
        buffer[192]
    record = buffer.record(65)
    assert (record.item, record.platform, record.crs) == ("day-5", "sentinel-2a", "EPSG:32633")
    assert record.bounds == (WEST + 160, NORTH - 160, WEST + 320, NORTH)
    assert buffer.valid(slice(3)).all()
    assert len(list(zarr.open_group(feed.state.buffer, mode="r")["chips"].groups())) == 3


def test_reading_a_scene_twice_adds_nothing(feed):
    feed.configure(chips={"max_per_scene": 20})
    feed.add("original", day=1)
    assert feed.ingest()["chips"] == 20
    assert (feed.ingest()["scenes"], feed.status["chips"]) == (1, 20)
    feed.add("reprocessed", properties={"datetime": "2026-03-01T10:07:00Z", "platform": "Sentinel-2A"})
    assert (feed.ingest()["scenes"], feed.status["chips"]) == (2, 20)


def test_only_the_same_pass_over_the_same_place_is_a_duplicate(feed):
    feed.add("a", day=1)
    feed.add("b: half overlapping", day=1, west=WEST + 640)
    feed.add("c: other satellite", day=1, properties={"platform": "sentinel-2b"})
    feed.add("d: next orbit", properties={"datetime": "2026-03-01T11:40:00Z"})
    feed.ingest()
    assert feed.rows("SELECT chips FROM scenes ORDER BY item") == [(64,), (32,), (64,), (64,)]
    np.testing.assert_allclose(feed.buffer[64:96], tiles(digital_numbers(2)[:, :, 64:] * 1e-4 - 0.1, 16), atol=1e-6)


def test_a_scene_may_span_shards_and_later_scenes_take_the_first_resolution(feed):
    values = np.tile(digital_numbers(0), (1, 20, 20))
    feed.add(values=values)
    feed.add(resolution=5)
    feed.configure(chips={"max_per_scene": 30_000})
    assert feed.ingest()["chips"] == 25_600 + 16
    assert len(feed.rows("SELECT * FROM shards")) == 4
    for index in (0, 10_921, 10_922, 25_599):
        west, _, _, north = feed.buffer.record(index).bounds
        x, y = int(west - WEST) // 10, int(NORTH - north) // 10
        np.testing.assert_allclose(feed.buffer[index], values[:, y : y + 16, x : x + 16] * 1e-4 - 0.1, atol=1e-6)


def test_bad_scenes_are_set_aside_with_their_reasons(feed):
    feed.add("good")
    feed.add("html")
    (feed.catalogue.parent / "2" / "green.tif").write_text("<html>Please log in</html>")
    feed.add("unscaled", band_fields={})
    feed.add("one band", digital_numbers(0)[:1])
    feed.add("8-bit", np.full((3, 32, 32), 9, np.uint8), band_fields={})
    feed.add("cloudy", scl=np.full((64, 64), 9, np.uint8))
    cli("ingest", feed.config_file)
    assert (feed.status["scenes"], feed.status["chips"], feed.status["tasks"]) == (2, 64, 0)
    expected = {"html": "green.tif", "unscaled": "set `scale`", "one band": "no band green", "8-bit": "brightness"}
    assert feed.reasons.keys() == expected.keys()
    listing = cli("quarantine", "list", feed.config_file).stdout
    assert all(text in feed.reasons[item] and text in listing for item, text in expected.items())

    shutil.copy(feed.catalogue.parent / "2" / "red.tif", feed.catalogue.parent / "2" / "green.tif")
    cli("quarantine", "retry", feed.config_file)
    assert feed.ingest()["quarantined"] == 3


def test_the_remedy_in_the_message_works(feed):
    feed.add(band_fields={})
    assert feed.ingest()["quarantined"] == 1
    feed.configure(source={"scale": 1e-4})
    assert (feed.ingest()["quarantined"], feed.status["chips"]) == (0, 64)


def test_an_outage_loses_no_scene_and_a_404_is_final(feed):
    feed.add("delayed")
    feed.add("gone")
    (feed.catalogue.parent / "2" / "red.tif").unlink()
    outage = ["/1/"]
    with faulty_server(feed.catalogue.parent, lambda path: 503 if path[:3] in outage else None) as url:
        feed.configure(source={"url": f"{url}/catalog.json"}, chips={"resolution": 10}, ingest={"readers": 2})
        with pytest.raises(UserError, match="wait for the next run"):
            feed.ingest()
        assert (feed.status["pending_scenes"], list(feed.reasons)) == (1, ["gone"])
        outage.clear()
        assert feed.ingest()["chips"] == 64


def test_a_stalled_read_meets_its_deadline(feed):
    feed.add("stalls")
    feed.add("fine")
    with faulty_server(feed.catalogue.parent, lambda path: time.sleep(20) if path[:3] == "/1/" else None) as url:
        feed.configure(source={"url": f"{url}/catalog.json"}, ingest={"scene_timeout": "4s"})
        with pytest.raises(UserError):
            feed.ingest()
    assert feed.status["chips"] == 64
    assert "scene_timeout" in feed.rows("SELECT reason FROM scenes WHERE item = 'stalls'")[0][0]


def test_a_crash_before_the_commit_leaves_no_trace(feed, monkeypatch):
    def commit_then_crash(*arguments):
        commit(*arguments)
        raise RuntimeError("power cut")

    feed.add()
    commit = ingest.commit_scene
    with monkeypatch.context() as patched, pytest.raises(RuntimeError):
        patched.setattr(ingest, "commit_scene", commit_then_crash)
        feed.ingest()
    assert len(feed.buffer) == 0
    assert list(feed.state.buffer.glob("chips/0*"))
    (feed.state.buffer / "chips" / "notes.txt").write_text("mine")
    assert feed.ingest()["chips"] == len(feed.buffer[:]) == 64
    assert (feed.state.buffer / "chips" / "notes.txt").exists()


def test_untrained_chips_are_never_evicted(feed):
    for _ in range(8):
        feed.add()
    feed.configure(buffer={"max_size": "400KB"})
    with pytest.raises(UserError, match=r"buffer\.max_size"):
        feed.ingest()
    assert feed.status["pending_scenes"] == 8 - feed.status["scenes"] > 0
    assert feed.buffer.record(0).item == "scene-1"


def test_a_backlog_too_large_is_thinned_evenly_and_counted(feed):
    for _ in range(6):
        feed.add()
    feed.configure(schedule={"backlog_chips": 120})
    assert feed.ingest()["thinned_scenes"] == 6
    assert feed.rows("SELECT DISTINCT chips FROM scenes") == [(20,)]


def test_only_chips_inside_the_area_are_stored(feed):
    feed.add()
    # 15° east is x = 500,000; 0.0083° further is 640 m, or four chips.
    feed.configure(source={"bbox": [14, 46, 15.0083, 47]})
    assert feed.ingest()["chips"] == 32


def test_a_mended_item_leaves_the_quarantine(feed):
    feed.add()
    (feed.catalogue.parent / "1.json").write_text("{")
    assert feed.ingest()["quarantined"] == feed.ingest()["quarantined"] == 1
    feed.publish()
    assert (feed.ingest()["quarantined"], feed.status["chips"]) == (0, 64)


def test_narrowing_a_source_drops_the_backlog_that_it_no_longer_wants(feed):
    for _ in range(6):
        feed.add()
    feed.configure(source={"name": "same"}, schedule={"backlog_chips": 120})
    feed.state.prepare()
    with feed.state.ledger() as ledger:
        poller = Poller(feed.config, ledger, until_idle=True)
        eventually(lambda: poller.tend() or poller.is_exhausted)
    feed.configure(source={"name": "same", "since": "2026-03-06"}, schedule={"backlog_chips": 120})
    assert (feed.ingest()["chips"], feed.status["pending_scenes"], feed.status["thinned_scenes"]) == (64, 0, 0)


def test_a_moved_project_with_an_awkward_path_repeats_nothing(tmp_path):
    feed = Feed(tmp_path / "my #1 100% ü?!")
    feed.add()
    assert feed.ingest()["chips"] == 64
    moved = feed.folder.rename(tmp_path / "moved")
    assert "0 new scenes" in cli("ingest", moved / "config.yaml").stderr


def test_one_503_heals_within_the_same_reader(feed):
    feed.add()
    faults = [503]
    with faulty_server(feed.catalogue.parent, lambda path: faults.pop() if faults and ".tif" in path else None) as url:
        feed.configure(source={"url": f"{url}/catalog.json"})
        assert (feed.ingest()["chips"], faults) == (64, [])


def test_a_sensors_rule_does_not_rescale_a_converted_file(feed):
    baseline = {"s2:processing_baseline": "05.09"}
    feed.add(values=np.full((3, 32, 32), 1500, np.uint16), band_fields={}, properties=baseline)
    feed.add(values=np.full((3, 32, 32), 0.05, np.float32), band_fields={}, properties=baseline)
    assert feed.ingest()["chips"] == 8
    np.testing.assert_allclose(feed.buffer[:], 0.05, atol=1e-6)
