import os
import signal

import pytest
from rasterio.env import get_gdal_config

from stream_cssl import UserError
from stream_cssl.daemon.readers import ReaderDiedError, reader_pool, result_of
from stream_cssl_connectors.rasters import RasterFiles
from tests.support.faults import faulty_server
from tests.support.processes import cli


def test_readers_are_recycled_and_a_crash_costs_one_job():
    with reader_pool(1) as pool:
        readers = [result_of(pool.schedule(os.getpid), pool) for _ in range(101)]
        assert len(set(readers)) == 2
        with pytest.raises(ReaderDiedError):
            result_of(pool.schedule(signal.raise_signal, [signal.SIGKILL]), pool)
        assert result_of(pool.schedule(os.getpid), pool) not in [*readers, os.getpid()]


def test_gdals_cache_is_not_a_few_bytes():
    with RasterFiles():
        assert 2**25 <= get_gdal_config("GDAL_CACHEMAX") <= 2**28


def test_a_dead_file_servers_backlog_does_not_come_before_other_sources(feed):
    for _ in range(8):
        feed.add()
    asked = []

    def dead(path):
        asked.append(path)
        return (503, {}) if path.startswith("/dead") else None

    with faulty_server(feed.catalogue.parent, dead) as url:
        for number, item in feed.items.items():
            item["collection"] = "live" if number == 8 else "dead"
            for asset in item["assets"].values():
                asset["href"] = f"{url}/{'' if number == 8 else 'dead'}{asset['href'][2:]}"
        feed.publish()
        # With a host rule, a fault shows at the first request.
        source = {"type": "stac", "url": "feed", "allowed_hosts": ["127.0.0.1"]}
        feed.configure(sources=[source | {"collections": [name]} for name in ("dead", "live")])
        with pytest.raises(UserError, match=r"7 scene\(s\)"):
            feed.ingest()
    assert asked.index("/8/red.tif") < asked.index("/dead5/red.tif")


def test_one_scene_can_be_retried_by_name(feed):
    for name in ("a", "b"):
        feed.add(name, band_fields={})
    feed.ingest()
    assert "not in the quarantine" in cli("quarantine", "retry", feed.config_file, "c", expect=1).stderr
    cli("quarantine", "retry", feed.config_file, "b")
    assert (list(feed.reasons), feed.status["pending_scenes"]) == (["a"], 1)
