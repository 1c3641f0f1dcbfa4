import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from stream_cssl import load_encoder
from stream_cssl.serving.app import create_app
from tests.support.feeds import NORTH, RGB, WEST, Feed, digital_numbers, flip_a_bit, tiles, write_raster
from tests.support.processes import npy

SCENE = digital_numbers(1)
CHIPS = tiles(SCENE * 1e-4 - 0.1, 16).astype(np.float32)
TAGS = {"descriptions": RGB, "scales": [1e-4] * 3, "offsets": [-0.1] * 3}


def serve(feed):
    return TestClient(create_app(feed.config))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    feed = Feed(tmp_path_factory.mktemp("trained"))
    feed.configure(serve={"max_body": "1MB", "max_chips": 100})
    feed.add(values=SCENE)
    feed.add()
    feed.ingest()
    feed.learn()
    return feed


@pytest.fixture(scope="module")
def client(trained):
    with serve(trained) as client:
        yield client


@pytest.fixture
def raster(tmp_path):
    return lambda values, **options: write_raster(tmp_path / "upload", values, **options).read_bytes()


def assert_embeds(client, trained, body, chips, query="", version="v0002"):
    response = client.post(f"/v1/embed?{query}", content=body)
    assert response.status_code == 200, response.text
    assert response.json()["version"] == version
    expected = load_encoder(trained.state.encoders / version)(chips)
    np.testing.assert_allclose(response.json()["embeddings"], expected, atol=2e-5)
    return response.json()


def assert_refused(client, body, status, cause, query=""):
    response = client.post(f"/v1/embed?{query}", content=body)
    assert response.status_code == status, response.text
    assert re.search(cause, response.json()["detail"]), response.text
    assert "vsimem" not in response.text


def test_arrays_give_what_the_loaded_encoder_gives(client, trained):
    assert_embeds(client, trained, npy(CHIPS[0]), CHIPS[:1])
    assert_embeds(client, trained, npy(np.asfortranarray(CHIPS.astype(">f8"))), CHIPS)
    assert_embeds(client, trained, npy(CHIPS), CHIPS, "version=v0001", "v0001")
    assert_embeds(client, trained, npy(tiles(SCENE[::-1], 16)), CHIPS, "scale=1e-4&offset=-0.1&bands=B02,Green,red")


def test_a_raster_is_cut_and_scaled_as_ingest_did_it(client, trained, raster):
    answer = assert_embeds(client, trained, raster(SCENE, tags=TAGS), trained.buffer[:64])
    assert answer["crs"] == "EPSG:32633"
    assert answer["bounds"] == [list(trained.buffer.record(index).bounds) for index in range(64)]
    reordered = raster(SCENE[::-1], tags=TAGS | {"descriptions": ["B02", "B03", "B04"]})
    assert_embeds(client, trained, reordered, CHIPS)
    assert_embeds(client, trained, raster(SCENE), CHIPS, "bands=red,green,blue&scale=0.0001&offset=-0.1")


def test_a_cut_out_of_one_chip_need_not_lie_on_the_grid(client, trained, raster):
    assert_embeds(client, trained, raster(SCENE[:, :16, :16], tags=TAGS, west=WEST + 33, north=NORTH - 71), CHIPS[:1])
    finer = raster(SCENE[:, :16, :16], tags=TAGS, resolution=2)
    assert_refused(client, finer, 422, "add `resolution`")
    assert_embeds(client, trained, finer, CHIPS[:1], "resolution=2")


@pytest.mark.parametrize("driver", ["PNG", "JPEG"])
def test_pictures_need_a_scale_to_become_reflectance(client, trained, raster, driver):
    body = raster(np.full((3, 16, 40), 100, np.uint8), driver=driver, crs=None)
    assert_refused(client, body, 422, "add `scale`")
    answer = assert_embeds(client, trained, body, np.full((2, 3, 16, 16), 0.1), "scale=0.001")
    assert (answer["crs"], answer["bounds"]) == (None, [[0, 0, 16, 16], [16, 0, 32, 16]])


@pytest.mark.parametrize("driver", ["GTiff", "COG", "PNG", "JPEG", "JP2OpenJPEG"])
def test_a_truncated_raster_is_refused(client, raster, driver):
    body = raster(SCENE.astype(np.uint8), driver=driver, crs=None)
    assert_refused(client, body[: len(body) * 2 // 3], 400, "corrupt", "scale=0.001&bands=red,green,blue")


def test_rasters_that_cannot_be_known_are_refused(client, raster):
    assert_refused(client, raster(SCENE), 422, "add `bands`.*add `scale`")
    assert_refused(client, raster(SCENE[:2]), 422, "needs the bands red, green, blue")
    assert_refused(client, raster(SCENE, tags=TAGS | {"descriptions": ["nir", "red", "green"]}), 422, "has nir, red")
    assert_refused(client, raster(SCENE.astype(np.float32), tags={"descriptions": RGB}), 422, "no reflectance.*`scale`")
    assert_refused(client, raster(SCENE, tags=TAGS).replace(b"green", b"gr\xffen"), 400, "corrupt")
    assert_refused(client, raster(SCENE * 0, tags=TAGS, nodata=0), 422, "no chip")
    assert_refused(client, raster(digital_numbers(0, 256), tags=TAGS), 413, "max_chips")


@pytest.mark.parametrize(
    ("body", "query", "status", "cause"),
    [
        (b"", "", 400, "empty"),
        (b"<html>", "", 400, "corrupt"),
        (b'<VRTDataset rasterXSize="16" rasterYSize="16"><VRTRasterBand/></VRTDataset>', "", 400, "corrupt"),
        (npy(CHIPS)[:-1], "", 400, "cut short"),
        (npy(CHIPS)[:20], "", 400, "cut short"),
        (npy(CHIPS[:, :2]), "", 422, "bands red, green, blue"),
        (npy(CHIPS.transpose(0, 2, 3, 1)), "", 422, r"shaped \(3, 16, 16\)"),
        (npy(CHIPS[:0]), "", 422, "shaped"),
        (npy(np.array([{}])), "", 422, "object"),
        (npy(CHIPS.astype(np.uint16)), "", 422, "add `scale`"),
        (npy(CHIPS * 1e4), "", 422, "add `scale`"),
        (npy(CHIPS * np.nan), "", 422, "NaN"),
        (npy(CHIPS), "version=v0009", 404, "no version"),
        (npy(CHIPS), "version=../encoders/v0001", 404, "no version"),
        (npy(CHIPS), "verison=v0001", 422, "verison"),
        (npy(CHIPS), "scale=nan", 422, "scale"),
        (bytes(10**6 + 1), "", 413, "max_body"),
    ],
    ids=lambda value: "body" if isinstance(value, bytes) else None,
)
def test_bad_requests_name_their_cause(client, body, query, status, cause):
    assert_refused(client, body, status, cause, query)


def test_a_body_of_unknown_length_is_limited_too(client, trained):
    for _ in range(9):
        assert_refused(client, iter([bytes(10**6), b"x"]), 413, "max_body")
    assert_embeds(client, trained, npy(CHIPS), CHIPS)


def test_versions_lists_the_cards(client, trained):
    assert client.get("/v1/versions").json() == {
        "serving": "v0002",
        "versions": [
            trained.card(f"v000{n}") | {"verdict": "accepted", "reason": None, "pinned": False} for n in (1, 2)
        ],
    }
    assert "/v1/embed" in client.get("/openapi.json").json()["paths"]


def test_metrics_tell_the_ledgers_figures_and_are_all_documented(client):
    client.post("/v1/embed", content=npy(CHIPS))
    client.get("/no/such/page")
    families = list(text_string_to_metric_families(client.get("/metrics").text))
    values = {(s.name.removeprefix("stream_cssl_"), *s.labels.values()): s.value for f in families for s in f.samples}
    assert values["buffer_chips",] == values["chips_stored_total",] == 128
    assert values["tasks", "trained"] == values["tasks_closed_total", "max_chips"] == values["scenes", "stored"] == 2
    assert values["serving_info", "v0002"] == values["http_requests_total", "other", "404"] == 1
    assert values["training_loss", "common"] > 0
    manual = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    for family in families:
        assert family.name.startswith("stream_cssl_")
        name = family.name.removeprefix("stream_cssl_")
        assert name.startswith("server_process_") or f"`{name}" in manual


def test_before_the_first_version_the_server_is_alive_but_not_ready(feed):
    feed.state.prepare()
    feed.rows("INSERT INTO sources VALUES ('s', '', '', 0, NULL, NULL, '<script>alert(1)</script>')")
    with serve(feed) as client:
        assert [client.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200, 503, 200]
        assert_refused(client, npy(CHIPS), 503, "no version has been published")
        assert "&lt;script&gt;" in client.get("/").text


def test_a_damaged_version_is_never_served(feed, trained):
    shutil.copytree(trained.state.root, feed.state.root)
    flip_a_bit(feed.state.encoders / "v0002" / "model.safetensors")
    with serve(feed) as client:
        assert_embeds(client, feed, npy(CHIPS), CHIPS, version="v0001")
        assert_refused(client, npy(CHIPS), 500, "damaged", "version=v0002")
        assert "stream_cssl_serving_stale 1.0" in client.get("/metrics").text
