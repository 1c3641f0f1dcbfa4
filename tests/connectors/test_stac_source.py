import json

import pytest

from stream_cssl_connectors.errors import FeedError, printable
from stream_cssl_connectors.source import Listener
from stream_cssl_connectors.stac.settings import StacSettings
from tests.support.faults import faulty_server


def item(name, day=1, **fields):
    return {"type": "Feature", "id": name, "properties": {"datetime": f"2026-03-{day:02d}T10:00:00Z"}} | fields


def source(url, **settings):
    return StacSettings(type="stac", url=str(url), **settings).open(Listener())


def names(feed):
    return [announcement.item for announcement in feed.poll()]


def write(path, document, encoding="utf-8"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document), encoding)
    return path


def catalogue(**links):
    return {"type": "Catalog", "links": [{"rel": rel, "href": href} for rel in links for href in links[rel]]}


def page(items, following=None):
    return {"type": "FeatureCollection", "features": items, "links": [{"rel": "next", "href": following}]}


def test_every_static_form_lists_its_items(tmp_path):
    write(tmp_path / "my items" / "a.json", item("a"), "utf-8-sig")
    write(tmp_path / "my items" / "child.json", catalogue(item=["a.json"], child=["../Catalog.json"]), "utf-16")
    write(tmp_path / "Catalog.json", catalogue(child=["my%20items\\child.json"]))
    write(tmp_path / "list.json", page([item("a")]))
    for url in (tmp_path, (tmp_path / "Catalog.json").as_uri(), tmp_path / "my items/a.json", tmp_path / "list.json"):
        assert names(source(url)) == ["a"]


def test_a_broken_item_does_not_hide_the_others(tmp_path):
    (tmp_path / "cut.json").write_text("{")
    write(tmp_path / "good.json", item("good"))
    feed = source(write(tmp_path / "catalog.json", catalogue(item=["cut.json", "gone.json", "good.json"])))
    assert [announced.acquired is not None for announced in feed.poll()] == [False, False, True]
    write(tmp_path / "cut.json", item("mended"))
    assert names(feed) == ["mended", str(tmp_path / "gone.json")]


def test_filters_hold_whatever_the_server_does(tmp_path):
    cloudy = item("cloudy", 5)
    cloudy["properties"]["eo:cloud_cover"] = 90
    items = [
        item("early", 1),
        item("late", 10),
        item("last day", 9, collection="s2"),
        item("other", 5, collection="x"),
        cloudy,
    ]
    items += [item("far", 5, bbox=[0, -18, 1, -16]), item("across", 5, bbox=[179.5, -18, 0, -179.5, -16, 9])]
    settings = {"since": "2026-03-02", "until": "2026-03-09", "collections": ["s2"], "max_cloud_cover": 50}
    feed = source(write(tmp_path / "list.json", page(items)), bbox=[179, -18, -179, -16], **settings)
    assert names(feed) == ["last day", "across"]


def api(pages):
    root = {"type": "Catalog", "links": [{"rel": "search", "href": "/search", "method": "POST"}]}
    return lambda path: root if path == "/" else pages(path)


def test_paging_survives_a_503_and_an_empty_page(tmp_path):
    answers = iter([503, page([item("a")], "/2"), page([], "/3"), 429, page([item("b")])])
    with faulty_server(tmp_path, api(lambda _: next(answers))) as url:
        assert names(source(url)) == ["a", "b"]


def test_a_paging_loop_is_an_error_after_the_items_it_gave(tmp_path):
    with faulty_server(tmp_path, api(lambda _: page([item("a")], "/again"))) as url:
        listing = source(url).poll()
        assert next(listing).item == "a"
        with pytest.raises(FeedError, match="loop"):
            list(listing)


def test_a_remote_catalogue_cannot_link_to_a_local_file(tmp_path):
    local = write(tmp_path / "local.json", item("local"))
    with faulty_server(tmp_path, lambda _: catalogue(item=[local.as_uri()])) as url:
        assert [announced.acquired for announced in source(url).poll()] == [None]


def test_errors_hold_no_secrets(tmp_path):
    with faulty_server(tmp_path, lambda _: 403) as url:
        secret_url = url.replace("//", "//user:hunter2@") + "/catalog.json?sig=hunter2"
        with pytest.raises(FeedError, match="403") as refused:
            names(source(secret_url))
    with pytest.raises(FeedError, match="cannot read") as unreachable:
        names(source(secret_url))
    assert "hunter2" not in f"{refused.value} {unreachable.value}"


def test_text_from_a_feed_cannot_forge_log_lines():
    assert printable("a\nERROR \x1b[31mb\ud800") == "a ERROR  [31mb?"


@pytest.mark.parametrize("kind", ["feature", " Feature", None])
def test_an_item_is_known_by_its_shape(tmp_path, kind):
    assert names(source(write(tmp_path / "a.json", item("a", type=kind, links=[])))) == ["a"]


def test_a_misspelt_collection_is_an_error(tmp_path):
    with pytest.raises(FeedError, match="holds only s2"):
        names(source(write(tmp_path / "a.json", item("a", collection="s2")), collections=["S-2"]))


def test_one_invalid_item_in_a_page_does_not_end_the_search(tmp_path):
    with faulty_server(tmp_path, api(lambda _: page([None, {"id": "no time"}, item("good")]))) as url:
        assert [announced.acquired is not None for announced in source(url).poll()] == [False, False, True]
