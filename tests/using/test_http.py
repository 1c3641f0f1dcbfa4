import gc
import io
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import geopandas
import numpy as np
import pytest
import schemathesis
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, given, settings
from schemathesis.specs.openapi import checks

import stream_cssl
from stream_cssl import UserError
from stream_cssl.cli.versions import serve_version
from stream_cssl.embedding.embedder import Embedder
from stream_cssl.serving.app import create_app
from stream_cssl.serving.array_uploads import _parse
from stream_cssl.serving.listening import Server
from tests.support.faults import faulty_server
from tests.support.feeds import flip_a_bit
from tests.support.processes import eventually, npy
from tests.support.servers import nginx


def serve(feed, copy=None):
    return TestClient(create_app(feed.config, copy))


def expected(feed, chips, version="v0002"):
    return stream_cssl.load_encoder(feed.state.encoders / version)(chips)


def item_at(feed, base):
    return json.dumps(feed.items[1] | {"links": [{"rel": "self", "href": f"{base}/1.json"}]})


def test_binary_answers(trained):
    chips = trained.buffer[:5]
    with serve(trained) as client:
        for query, headers in (("format=NPY", {}), ("", {"Accept": "application/x-npy"})):
            answer = client.post(f"/v1/embed?version=1&{query}", content=npy(chips), headers=headers)
            assert answer.headers["Encoder-Version"] == "v0001"
            np.testing.assert_allclose(
                np.load(io.BytesIO(answer.content)), expected(trained, chips, "v0001"), atol=1e-4
            )
        assert (
            len(geopandas.read_parquet(io.BytesIO(client.post("/v1/embed?format=parquet", content=npy(chips)).content)))
            == 5
        )


def test_an_item_is_read_under_its_sources_host_rules(trained, tmp_path):
    def refusal(body, query=""):
        answer = client.post(f"/v1/embed?{query}", content=body)
        return f"{answer.status_code} {answer.json()['detail']}"

    with nginx(trained.catalogue.parent, tmp_path / "nginx") as url:
        with serve(trained) as client:
            answer = client.post(
                "/v1/embed?format=parquet", content=b"\xef\xbb\xbf\r\n" + item_at(trained, url).encode()
            )
            rows = geopandas.read_parquet(io.BytesIO(answer.content))
            np.testing.assert_allclose(np.stack(rows.embedding), expected(trained, trained.buffer[:64]), atol=1e-4)
            assert (rows.source[0], rows.datetime[0].day) == ("scene-1", 1)
            bbox = ",".join(map(str, rows.geometry[9].bounds))
            assert client.post(f"/v1/embed?bbox={bbox}", content=item_at(trained, url)).json()["bounds"] == [
                list(rows["bounds"][9])
            ]
            # The source itself is a local catalogue, which may name local files. A request may not.
            assert refusal(json.dumps(trained.message())).startswith("422 asset red: a remote feed may not name local")
            assert refusal(item_at(trained, trained.catalogue.parent)).startswith("422")
            assert refusal("{").startswith("400")
            assert refusal('{"features": []}').startswith("422 the JSON is not one STAC item")
            assert "no source" in refusal(item_at(trained, url), "source=other")
            assert "`bbox`" in refusal(item_at(trained, url), "bbox=1,2,3,4")
            assert (
                client.post(
                    "/v1/embed", content=item_at(trained, url), headers={"Sec-Fetch-Site": "cross-site"}
                ).status_code
                == 403
            )
        trained.configure({"allowed_hosts": ["data.invalid"]})
        requests_so_far = (tmp_path / "nginx/access.log").read_text()
        with serve(trained) as client:
            assert "not among the source's `allowed_hosts`" in refusal(item_at(trained, url))
        assert (tmp_path / "nginx/access.log").read_text() == requests_so_far
    trained.configure()
    with faulty_server(tmp_path, lambda _: (503, {"Retry-After": "60"})) as url, serve(trained) as client:
        assert refusal(item_at(trained, url)).startswith("502")


def test_waiting_requests_share_a_batch_and_too_many_are_turned_away(trained, monkeypatch):
    trained.configure(serve={"max_requests": 9})
    chips, sizes, go_on, embed = trained.buffer[:12], [], threading.Event(), Embedder.embed

    def slowly(embedder, batch):
        sizes.append(len(batch))
        assert go_on.wait(60)
        return embed(embedder, batch)

    monkeypatch.setattr(Embedder, "embed", slowly)
    with serve(trained) as client, ThreadPoolExecutor(12) as clients:
        asked = [clients.submit(client.post, "/v1/embed", content=npy(chips[0]))]
        eventually(lambda: sizes)
        asked += [clients.submit(client.post, "/v1/embed", content=npy(chip)) for chip in chips[1:]]
        eventually(lambda: len(client.app.state.service._batcher._waiting) == 8 and sum(a.done() for a in asked) == 3)
        assert client.get("/readyz").status_code == 200
        go_on.set()
        for answer, wanted in zip((each.result() for each in asked), expected(trained, chips), strict=True):
            if answer.status_code == 200:
                np.testing.assert_allclose(answer.json()["embeddings"], [wanted], atol=1e-4)
            else:
                assert (answer.status_code, answer.headers["Retry-After"]) == (503, "2")
        assert sizes == [1, 8]
        assert client.post("/v1/embed", content=npy(chips[0])).status_code == 200


def test_arrays_are_parsed_safely_while_the_collector_switches_threads():
    class Garbage:
        def __del__(self):
            time.sleep(1e-5)

    def parse(depth):
        cycle = Garbage()
        cycle.cycle = cycle
        del cycle
        return parse(depth - 1) if depth else _parse(body).shape

    body, thresholds = npy(np.zeros((3, 4, 4))), gc.get_threshold()
    gc.set_threshold(10, 10**6)
    try:
        with ThreadPoolExecutor(8) as threads:
            assert set(threads.map(parse, list(range(8)) * 100)) == {(3, 4, 4)}
    finally:
        gc.set_threshold(*thresholds)


def test_weights_download_as_a_folder_that_loads(trained, tmp_path):
    with serve(trained) as client:
        for name in ("card.json", "model.safetensors"):
            (tmp_path / name).write_bytes(client.get(f"/v1/versions/v0001/{name}").content)
        assert client.get("/v1/versions/v0009/card.json").status_code == 404
        assert client.get("/v1/versions/v0001/training.safetensors").status_code == 422
        flip_a_bit(trained.state.encoders / "v0002/model.safetensors")
        assert client.get("/v1/versions/v0002/model.safetensors").status_code == 500
    chips = trained.buffer[:2]
    np.testing.assert_array_equal(stream_cssl.load_encoder(tmp_path)(chips), expected(trained, chips, "v0001"))


def test_search(trained):
    trained.configure(embeddings=True)
    with serve(trained) as client:
        assert "embeddings: true" in client.get("/v1/search?chip=1").json()["detail"]
        trained.run("embed")
        found = client.get("/v1/search?chip=70&count=3").json()
        best = found["matches"][0]
        assert (found["space"], len(found["matches"]), best["chip"]) == (trained.status["space"], 3, 70)
        assert client.get(f"/v1/search?at={best['longitude']},{best['latitude']}&count=3").json() == found
        like_image = client.post("/v1/search?format=geojson", content=npy(trained.buffer[69])).json()
        assert like_image["features"][0]["properties"]["chip"] == 70
        assert client.get("/v1/search?chip=70&format=png").content.startswith(b"\x89PNG")
        statuses = [client.get(f"/v1/search?{q}").status_code for q in ("", "chip=999", "at=0,0", "chip=1&space=x")]
        assert statuses == [422, 404, 404, 422]


def test_a_token_guards_all_but_the_probes(trained, tmp_path):
    (tmp_path / "token").write_text("\ufeffsésame\r\n")
    trained.configure(serve={"token": {"file": "token"}})
    with serve(trained) as client:
        for path in ("/", "/metrics", "/v1/versions", "/v1/versions/1/card.json", "/openapi.json", "/docs"):
            for wrong in ({}, {"Authorization": "Bearer s"}, {"Authorization": "Basic !"}, {"Authorization": "Bearer"}):
                assert client.get(path, headers=wrong).status_code == 401
            assert client.get(path, headers={b"Authorization": "bearer sésame".encode()}).status_code == 200
            assert client.get(path, auth=("anyone", "sésame")).status_code == 200
        assert client.post("/v1/embed", content=npy(trained.buffer[0])).status_code == 401
        (tmp_path / "token").unlink()
        assert client.get("/metrics", headers={"Authorization": "Bearer "}).status_code == 503
        assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_no_socket_opens_beyond_loopback_without_a_token(feed, host, monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it listened"))
    feed.configure(serve={"host": host})
    with pytest.raises(UserError, match="needs a token"):
        Server(feed.config)


def test_a_replica_follows_a_copy_and_never_loads_half_of_one(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("stream_cssl.serving.app._RETRY_LOAD_SECONDS", 0.05)
    copy, chips = tmp_path / "copy", trained.buffer[:2]
    shutil.copytree(trained.state.encoders, copy / "encoders")
    shutil.copy(trained.state.root / "versions.json", copy)
    weights = copy / "encoders/v0002/model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:1000])
    files = set(copy.rglob("*"))
    with serve(trained, copy) as client:
        assert client.get("/readyz").json()["version"] == "v0001"
        weights.write_bytes(whole)
        eventually(lambda: client.get("/readyz").json()["version"] == "v0002")
        answer = client.post("/v1/embed", content=npy(chips)).json()
        np.testing.assert_allclose(answer["embeddings"], expected(trained, chips), atol=1e-4)
        serve_version(trained.config_file, None)
        shutil.copy(trained.state.root / "versions.json", copy)
        shutil.rmtree(trained.state.root)
        eventually(lambda: client.get("/readyz").json()["version"] == "v0001")
        assert "rolled back" in client.get("/").text
        assert 'serving_info{version="v0001"}' in client.get("/metrics").text
    assert set(copy.rglob("*")) == files
    assert not trained.state.root.exists()


def test_schemathesis_finds_no_crash_and_no_undocumented_answer(trained):
    trained.configure(embeddings=True)
    trained.run("embed")
    wanted = [
        schemathesis.checks.not_a_server_error,
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
    ]
    with serve(trained) as client:
        schema, statuses = schemathesis.openapi.from_asgi("/openapi.json", client.app), set()
        for operation in (result.ok() for result in schema.get_all_operations()):

            @settings(suppress_health_check=list(HealthCheck), max_examples=20)
            @given(
                operation.as_strategy() | operation.as_strategy(generation_mode=schemathesis.GenerationMode.NEGATIVE)
            )
            def ask(case):
                statuses.add(case.call_and_validate(checks=wanted).status_code)

            ask()
    assert {200, 400, 404, 422} <= statuses
