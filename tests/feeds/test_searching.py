"""Late items, and servers that sort, filter and page badly."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest
import requests

from stream_cssl_connectors.errors import FeedError
from stream_cssl_connectors.remote import http
from stream_cssl_connectors.stac import searching
from tests.connectors.test_stac_source import api, names, page, source
from tests.support.faults import RESET, faulty_server
from tests.support.processes import eventually, running
from tests.support.servers import pgstac, rustac

COLLECTION = {
    "type": "Collection",
    "stac_version": "1.0.0",
    "id": "c",
    "description": "generated",
    "license": "other",
    "links": [],
    "extent": {"spatial": {"bbox": [[-180, -90, 180, 90]]}, "temporal": {"interval": [[None, None]]}},
}


def item(name, days_ago, updated_days_ago=None, west=15, **properties):
    def stamp(days):
        return f"{datetime(2026, 6, 1, tzinfo=UTC) - timedelta(days=days):%Y-%m-%dT%H:%M:%SZ}"

    properties |= {
        "datetime": stamp(days_ago),
        "updated": stamp(days_ago if updated_days_ago is None else updated_days_ago),
    }
    ring = [[west, 46], [west + 0.5, 46], [west + 0.5, 47], [west, 46]]
    place = {"bbox": [west, 46, west + 0.5, 47], "geometry": {"type": "Polygon", "coordinates": [ring]}}
    fixed = {"type": "Feature", "stac_version": "1.0.0", "collection": "c", "links": [], "assets": {}}
    return {"id": name, "properties": properties} | place | fixed


@pytest.fixture
def large_feed(monkeypatch):
    monkeypatch.setattr(searching, "_SMALL_FEED_ITEMS", 0)


def test_back_fills_arrive_from_a_real_api(large_feed):
    with pgstac() as url:
        requests.post(f"{url}/collections", json=COLLECTION, timeout=30).raise_for_status()

        def post(*items):
            for document in items:
                requests.post(f"{url}/collections/c/items", json=document, timeout=30).raise_for_status()

        post(item("old", 300), item("new", 0), item("east", 300, west=179.2), item("west", 300, west=-179.8))
        feed = source(url, collections=["c"])
        assert len(names(feed)) == 4
        post(item("reprocessed", 400, updated_days_ago=-1), item("late", 40), item("silent", 500))
        assert set(names(feed)) == {"new", "reprocessed", "late"}
        assert "silent" not in names(feed)
        feed._next_full_listing = 0  # a day later
        assert "silent" in names(feed)
        assert sorted(names(source(url, bbox=[179, 40, -179, 50]))) == ["east", "west"]


def test_a_real_api_that_ignores_queries(large_feed, tmp_path):
    items = [item(f"day-{day}", day, **{"eo:cloud_cover": day}) for day in range(120)]
    (tmp_path / "collection.json").write_text(json.dumps(COLLECTION))
    (tmp_path / "items.json").write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    with rustac(tmp_path / "collection.json", tmp_path / "items.json") as url:
        feed = source(url, collections=["c"], max_cloud_cover=99)
        assert sorted(names(feed)) == sorted(f"day-{day}" for day in range(100))
        assert set(names(feed)) == {f"day-{day}" for day in range(46)}


def in_period(items, request):
    since, _, until = (request.body or {}).get("datetime", "../..").partition("/")
    return [i for i in items if since <= i["properties"]["datetime"] <= until.replace("..", "9999")]


@pytest.mark.parametrize("reply", ["everything", "nothing", 400])
def test_a_server_that_fumbles_the_updated_query_is_asked_once(large_feed, tmp_path, reply):
    items, asked = [item("new", 0), item("old", 300)], []

    def search(request):
        if request == "/":
            return api(None)(request) | {"conformsTo": ["https://api.stacspec.org/v1.0.0/item-search#query"]}
        if "query" in request.body:
            asked.append(request)
            return {"everything": page(items), "nothing": page([])}.get(reply, reply)
        return page(in_period(items, request))

    with faulty_server(tmp_path, search) as url:
        feed = source(url)
        assert ["new" in names(feed) for _ in range(4)] == [True] * 4
    assert len(asked) == 1


def test_a_small_feed_is_always_listed_in_full(tmp_path):
    items = [item("new", 0)]
    with faulty_server(tmp_path, api(lambda request: page(in_period(items, request)))) as url:
        feed = source(url)
        names(feed)
        items.append(item("years late", 900))
        assert "years late" in names(feed)


@pytest.mark.parametrize("second_page", ["repeats", 404])
def test_broken_paging_is_got_round_by_splitting_the_period(tmp_path, second_page):
    items, last = [item(f"day-{day}", day) for day in range(40)], []

    def search(request):
        if request == "/next":
            return last[-1] if second_page == "repeats" else second_page
        found = in_period(items, request)
        last.append(page(found[:10], "/next" if found[10:] else None))
        return last[-1]

    with faulty_server(tmp_path, api(search)) as url:
        assert set(names(source(url))) == {document["id"] for document in items}


def test_a_search_survives_a_reset_and_waits_as_long_as_it_is_told(tmp_path):
    answers, times = [RESET, (429, {"Retry-After": "1"}), page([item("a", 0)]), (429, {"Retry-After": "900"})], []
    with faulty_server(tmp_path, api(lambda _: times.append(time.monotonic()) or answers.pop(0))) as url:
        assert names(source(url)) == ["a"]
        assert times[2] - times[1] >= 1
        with pytest.raises(FeedError) as refused:
            names(source(url))
    assert (refused.value.retry_after, len(times)) == (900, 4)


def test_an_answer_that_trickles_meets_a_deadline(tmp_path, monkeypatch):
    def trickle(connection):
        connection.write(b"HTTP/1.0 200 OK\r\n\r\n")
        while True:
            connection.write(b" ")
            time.sleep(0.05)

    monkeypatch.setattr(http, "_DOWNLOAD_SECONDS", 0.3)
    with faulty_server(tmp_path, lambda _: trickle) as url, pytest.raises(FeedError, match="took more than"):
        names(source(url))


def test_a_stalled_or_failing_feed_holds_up_nothing_and_heals(feed):
    feed.add("healthy")
    outage = {"/stalled.json": lambda _: time.sleep(50), "/failing.json": (503, {"Retry-After": "11"})}
    late = feed.message("late", base=".")
    del feed.items[2]
    feed.publish()
    (feed.catalogue.parent / "failing.json").write_text(json.dumps(late))
    with faulty_server(feed.catalogue.parent, outage.get) as url:
        places = {"stalled": f"{url}/stalled.json", "failing": f"{url}/failing.json", "healthy": "feed"}
        feed.configure(
            sources=[{"type": "stac", "name": name, "url": at, "poll_every": "0.2s"} for name, at in places.items()]
        )
        with running(feed.config_file) as daemon:
            daemon.wait_for("source failing: .*503")
            del outage["/failing.json"]
            daemon.wait_for("now serving v0002")
            eventually(lambda: feed.status["chips"] == 128)
            assert {s["name"]: bool(s["listed_at"]) for s in feed.status["sources"]} == {
                "stalled": False,
                "failing": True,
                "healthy": True,
            }
            daemon.stop()
