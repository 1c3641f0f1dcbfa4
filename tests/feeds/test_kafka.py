import base64
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from kafka import KafkaConsumer, TopicPartition

import stream_cssl
from stream_cssl import UserError
from stream_cssl_connectors.errors import FeedError
from stream_cssl_connectors.kafka import connection
from stream_cssl_connectors.kafka.source import KafkaSource
from stream_cssl_connectors.source import Listener
from tests.support.brokers import APACHE_KAFKA, Topic, gate, tansu
from tests.support.faults import faulty_server
from tests.support.feeds import Feed, digital_numbers, tiles, write_raster
from tests.support.processes import cli, eventually, running, status
from tests.support.servers import free_port, minio, nginx, self_signed


@pytest.fixture(scope="module")
def broker():
    if APACHE_KAFKA:
        yield APACHE_KAFKA
    else:
        with tansu() as address:
            yield address


@pytest.fixture
def topic(broker, feed):
    topic = Topic(broker)
    listen(feed, topic)
    return topic


def listen(feed, topic, sections=None, /, **settings):
    feed.configure(source=topic.source | {"allowed_folders": [str(feed.catalogue.parent)]} | settings, **sections or {})


def stored(feed):
    return [item for (item,) in feed.rows("SELECT item FROM scenes WHERE state = 'stored' ORDER BY round")]


def test_tombstones_and_broken_messages_hold_nothing_up(feed, topic):
    topic.send(feed.message("b", day=9), None, b"{", feed.message("a", day=1))
    now = feed.ingest()
    assert (stored(feed), now["chips"], topic.committed) == (["b", "a"], 128, [4])
    assert "neither JSON" in feed.reasons[f"{topic.name}/0@2"]
    assert (feed.ingest()["quarantined"], feed.status["chips"], feed.status["sources"][0]["lag"]) == (1, 128, 0)


def test_every_form_of_message(feed, topic, tmp_path):
    def geotiff(number):
        tags = {"descriptions": ("red", "green", "blue"), "scales": (1e-4,) * 3, "offsets": (-0.1,) * 3}
        feed.add()
        return write_raster(feed.catalogue.parent / f"{number}.tif", digital_numbers(number), tags=tags)

    by_id = {}
    with faulty_server(feed.catalogue.parent, by_id.get) as url:
        item = lambda: feed.message(base=url)  # noqa: E731
        messages = [
            item(),
            {"Type": "Notification", "Message": json.dumps(item())},
            {"specversion": "1.0", "id": "event", "data": item()},
            {"specversion": "1.0", "data_base64": base64.b64encode(json.dumps(item()).encode()).decode()},
            {"detail": {"items": [item()]}},
            {"type": "FeatureCollection", "features": [item(), item()]},
            b"\xef\xbb\xbf" + json.dumps(feed.add() | {"links": [{"rel": "self", "href": f"{url}/8.json"}]}).encode(),
            feed.add() and f"{url}/9.json\r\n".encode(),
            feed.add() and {"href": f"{url}/10.json"},
            {"collection": "my feed", "id": "a/../b?"},
        ]
        by_id["/api/collections/my%20feed/items/a%2F..%2Fb%3F"] = item()
        topic.send(*messages, geotiff(12).read_bytes(), {"url": f"{url}/{geotiff(13).name}"})
        listen(feed, topic, json_path="detail.items.0", stac_url=f"{url}/api")
        feed.ingest()
    assert feed.reasons == {}
    expected = np.concatenate([tiles(digital_numbers(number) * 1e-4 - 0.1, 16) for number in range(1, 14)])
    np.testing.assert_allclose(feed.buffer[:], expected, atol=1e-6)
    assert feed.buffer.record(8 * 64).acquired.isoformat() == "2026-03-09T10:00:00+00:00"


def test_all_four_codecs(feed, topic):
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        topic.send(feed.message(codec) | {"padding": "x" * 5000}, compression_type=codec)
    feed.ingest()
    assert stored(feed) == codecs


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_refused_messages_say_why_and_can_be_replayed(feed, topic, tmp_path):
    feed.configure(source=topic.source)
    nested = b'{"data":' * 20 + b"1" + b"}" * 20
    topic.send({"event": feed.message("wrapped")}, feed.message("local"), {"collection": "c", "id": "by id"})
    topic.send(
        pickle.dumps(Trap(tmp_path / "unpickled")),
        b"// a comment\n" + b"[" * 100_000,
        nested,
        b"42",
        {"type": "Feature", "properties": {}, "assets": {}},
    )
    assert feed.ingest()["quarantined"] == 8
    reasons = list(feed.reasons.values())
    for reason, remedy in zip(
        reasons,
        ["`json_path`", "`allowed_folders`", "`stac_url`", "neither", "neither", "envelopes", "bare", "no id"],
        strict=True,
    ):
        assert remedy in reason
    assert not (tmp_path / "unpickled").exists()

    listen(feed, topic, json_path="event", name="renamed")
    assert (feed.ingest()["chips"], feed.status["quarantined"]) == (128, 6)


def test_a_message_cannot_leave_the_allowed_folders(feed, topic, tmp_path):
    outside = write_raster(tmp_path / "outside.tif", digital_numbers(0))
    (feed.catalogue.parent / "link.tif").symlink_to(outside)
    feed.add()["assets"]["red"]["href"] = str(outside)
    feed.publish()
    folder = feed.catalogue.parent
    hrefs = [outside, outside.as_uri(), f"{folder}/../outside.tif", folder / "link.tif", folder / "1.json"]
    topic.send(*({"href": str(href)} for href in hrefs))
    assert feed.ingest()["quarantined"] == 5
    assert all("may not name local files" in reason for (reason,) in feed.rows("SELECT reason FROM scenes"))


def test_filters_hold_for_items_and_for_pointers(feed, topic):
    cloudy = {"properties": {"eo:cloud_cover": 90}}
    feed.add("pointed at", **cloudy)
    topic.send({"href": str(feed.catalogue.parent / "1.json")}, feed.message("cloudy", **cloudy), feed.message("clear"))
    listen(feed, topic, max_cloud_cover=50)
    feed.ingest()
    assert (feed.rows("SELECT item FROM scenes"), topic.committed) == ([("clear",)], [3])


def test_each_state_directory_reads_from_the_start_and_check_moves_no_offset(feed, topic, tmp_path):
    topic.send(feed.message())
    assert "64 kept" in cli("check", feed.config_file, cwd=tmp_path).stdout
    assert topic.committed == [None]
    for state in ("first", "second"):
        listen(feed, topic, {"state_dir": state}, group_id=None)
        cli("ingest", feed.config_file)
        assert len(stream_cssl.open_buffer(tmp_path / state)) == 64


@pytest.mark.parametrize(
    ("step", "in_the_ledger"), [("announcements.record_announcements", 0), ("KafkaSource.acknowledge", 3)]
)
def test_a_kill_before_the_store_or_before_the_commit(feed, topic, step, in_the_ledger):
    topic.send(*(feed.message() for _ in range(3)))
    script = f"""
import os
from stream_cssl.cli.main import main
from stream_cssl.state import announcements
from stream_cssl_connectors.kafka.source import KafkaSource
real = {step}
{step} = lambda first, *rest: os.kill(os.getpid(), 9) if rest or first._uncommitted else real(first)
main()
"""
    assert subprocess.run([sys.executable, "-c", script, "ingest", feed.config_file]).returncode == -signal.SIGKILL
    assert (feed.status["pending_scenes"], topic.committed) == (in_the_ledger, [None])
    assert (feed.ingest()["scenes"], feed.status["chips"], topic.committed) == (3, 192, [3])


def test_unread_scenes_outlive_their_source(feed, topic):
    topic.send(feed.message(base=f"http://127.0.0.1:{(port := free_port())}"))
    listen(feed, topic, name="stream")
    with pytest.raises(UserError, match="wait for the next run"):
        feed.ingest()
    feed.configure(source={"since": "2030-01-01"})
    feed.ingest()
    assert "`name: stream`" in feed.reasons["scene-1"]
    listen(feed, topic, name="stream")
    with faulty_server(feed.catalogue.parent, lambda _: None, port):
        assert feed.ingest()["chips"] == 64


def test_back_pressure_pauses_without_leaving_the_group(feed, topic):
    topic.send(*(feed.message() for _ in range(5)))
    listen(feed, topic, max_unread=2, options=topic.source["options"] | {"max_poll_interval_ms": 3000})
    taken = []
    with closing(feed.config.sources[0].open(Listener("state", lambda: len(taken)))) as source:

        def poll():
            taken.extend(source.poll())
            source.acknowledge()

        eventually(lambda: poll() or len(taken) >= 2)
        generation, until = source._consumer.group_metadata().generation_id, time.monotonic() + 5
        eventually(lambda: poll() or time.monotonic() > until)
        assert (len(taken), source.lag, source.drained, topic.committed) == (2, 3, False, [2])
        assert source._consumer.group_metadata().generation_id == generation
    assert feed.ingest()["scenes"] == 3


def test_a_poll_does_not_return_in_the_middle_of_a_join(feed, topic):
    with closing(feed.config.sources[0].open(Listener("state"))) as source:
        list(source.poll())
        assert source._consumer.assignment() == {TopicPartition(topic.name, 0)}


def test_a_rebalance_loses_and_doubles_nothing(broker, feed, tmp_path):
    topic, other = Topic(broker, partitions=2), Feed(tmp_path / "other")
    listen(feed, topic)
    listen(other, topic, allowed_folders=[str(feed.catalogue.parent)])

    def send_one_each(total):
        for partition in (0, 1):
            topic.send(feed.message(), partition=partition)
        eventually(lambda: len({*stored(feed), *stored(other)}) == total)

    with running(feed.config_file, "--role", "ingest") as first:
        send_one_each(2)
        with running(other.config_file, "--role", "ingest") as second:
            eventually(lambda: other.status["sources"] and other.status["sources"][0]["lag"] == 0)
            send_one_each(4)
            assert (len(stored(feed)), len(stored(other))) == (3, 1)
            eventually(lambda: topic.committed == [2, 2])
            second.stop()
        send_one_each(6)
        first.stop()
    assert (feed.status["chips"], other.status["chips"]) == (5 * 64, 64)


def test_a_broker_restart_heals_unaided(feed, tmp_path):
    port = free_port()
    with minio(tmp_path) as (endpoint, s3):
        s3.create_bucket(Bucket="tansu")
        with tansu(port, s3_endpoint=endpoint) as address:
            topic = Topic(address)
            topic.send(feed.message("before"))
        listen(feed, topic)
        with running(feed.config_file, "--role", "ingest") as daemon:
            with tansu(port, s3_endpoint=endpoint):
                eventually(lambda: stored(feed) == ["before"] and topic.committed == [1])
            daemon.wait_for("check that the broker is up")
            with tansu(port, s3_endpoint=endpoint):
                topic.send(feed.message("after"))
                eventually(lambda: stored(feed) == ["before", "after"] and topic.committed == [2])
                assert (feed.status["chips"], feed.status["sources"][0]["error"]) == (128, None)
                daemon.stop()


def test_an_offset_past_the_end_is_counted_and_the_topic_read_again(feed, topic):
    topic.send(feed.message())
    with KafkaConsumer(
        bootstrap_servers=topic.source["bootstrap_servers"],
        group_id=topic.name,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        **topic.source["options"],
    ) as consumer:
        consumer.subscribe([topic.name])
        assert consumer.poll(60_000)
        consumer.seek(TopicPartition(topic.name, 0), 500)
        consumer.commit()
    assert (feed.ingest()["chips"], feed.status["sources"][0]["gaps"], topic.committed) == (64, 1, [1])


@pytest.mark.parametrize(("partition_start", "reports"), [(10, 1), (0, 0)])
def test_expired_messages_are_a_gap_but_compacted_ones_are_not(feed, topic, partition_start, reports):
    # The test broker cannot delete records.
    at, gaps = TopicPartition("scenes", 0), []
    consumer = SimpleNamespace(committed=lambda *_, **__: 4, beginning_offsets=lambda *_, **__: {at: partition_start})
    KafkaSource(feed.config.sources[0], Listener("state", report_gap=gaps.append))._check_for_gap(consumer, at, 10)
    assert ["6 messages expired" in gap for gap in gaps] == [True] * reports


def test_tls_and_sasl(feed, tmp_path, monkeypatch):
    certificate, port, broker_port = self_signed(tmp_path / "broker.pem"), free_port(), free_port()
    security = {
        "security_protocol": "SASL_SSL",
        "sasl_mechanism": "PLAIN",
        "sasl_plain_username": "reader",
        "ssl_cafile": str(certificate),
    }
    (tmp_path / "password").write_text("\ufeffhunter2\r\n")
    with tansu(broker_port, port), gate(port, broker_port, certificate, "reader", "hunter2") as address:
        topic = Topic(address, **security, sasl_plain_password="hunter2")
        listen(feed, topic, **security, sasl_plain_password={"file": "password"})
        feed.add()
        cli("publish", feed.config_file, feed.catalogue)
        assert "hunter2" not in cli("ingest", feed.config_file).stderr
        assert feed.status["chips"] == 64

        monkeypatch.setattr(connection, "TIMEOUT_MS", 2000)
        monkeypatch.setenv("WRONG", "hunter3")
        for change, cause in (({}, "SaslAuthenticationFailed"), ({"ssl_cafile": None}, "certificate")):
            listen(feed, topic, **security | change, sasl_plain_password={"env": "WRONG"})
            with pytest.raises(FeedError, match=cause) as refused:
                list(feed.config.sources[0].open(Listener("state")).poll())
            assert "hunter3" not in str(refused.value)
    listen(feed, topic, **security, sasl_plain_password={"env": "UNSET"})
    assert "variable UNSET" in cli("ingest", feed.config_file, expect=1).stderr


def test_a_misspelt_topic_is_an_error(feed, topic):
    listen(feed, topic, topic="no-such-topic")
    assert "has no topic no-such-topic" in cli("ingest", feed.config_file, expect=1).stderr


def test_publish_sends_nothing_if_an_item_is_broken(feed, topic):
    feed.add()
    assert "no file at" in cli("publish", feed.config_file, feed.catalogue, feed.folder / "gone.json", expect=1).stderr
    assert feed.ingest()["scenes"] == 0


def test_the_daemon_trains_on_real_scenes_announced_on_kafka(feed, topic, series, tmp_path):
    sections = {"chips": {"size": 32}, "schedule": {"min_chips": 500, "max_chips": 1000}, "train": {"batch_size": 128}}
    feed.configure(source=topic.source | {"name": "scenes"}, **sections)
    with nginx(series, tmp_path / "nginx") as files, running(feed.config_file) as daemon:
        assert "Published 6 item(s)" in cli("publish", feed.config_file, f"{files}/collection.json").stdout
        daemon.wait_for("now serving v0002")
        eventually(lambda: status(feed.config_file)["scenes"] == 6)
        assert 'stream_cssl_source_lag{source="scenes"} 0.0' in requests.get(f"{daemon.url}/metrics", timeout=30).text
        daemon.stop()
    assert 2600 <= len(feed.buffer) <= 3000
    assert 0.02 <= np.median(feed.buffer[:][:, 0]) <= 0.05
    assert (feed.card("v0002")["teacher"], topic.committed) == ("v0001", [6])
