import json
import shutil

import geopandas
import numpy as np
import pytest
from PIL import Image

import stream_cssl
from stream_cssl import UserError
from stream_cssl.daemon.role import RoleContext, started
from stream_cssl.embedding import kept
from stream_cssl.embedding.rows import Places, rows_of, write_geoparquet
from stream_cssl.registry.files import read_card
from stream_cssl.searching import index
from stream_cssl.searching.collection import Collection
from stream_cssl.state import catalogue
from tests.support.feeds import RGB, digital_numbers, flip_a_bit, write_raster
from tests.support.processes import cli


@pytest.fixture
def keeping(trained):
    trained.configure(embeddings=True)
    trained.run("embed")
    return trained


def kept_rows(feed):
    return geopandas.read_parquet(feed.state.embeddings / "current")


def by_brute_force(rows, chip, count):
    vectors = np.stack(rows.embedding)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    ranked = rows.assign(similarity=vectors @ vectors[chip - 1]).sort_values("similarity", ascending=False)
    return ranked[~ranked.geometry.to_wkb().duplicated()].head(count)


def test_a_chip_a_coordinate_and_an_image_find_the_same_places(keeping, tmp_path):
    rows = kept_rows(keeping)
    best = by_brute_force(rows, 65, 40)
    image = write_raster(tmp_path / "q.tif", digital_numbers(2)[:, :16, :16])
    centre = rows.geometry[64].centroid
    for query in (
        {"chip": 65},
        {"at": f"{centre.x}, {centre.y}"},
        {"image": image, "bands": RGB, "scale": 1e-4, "offset": -0.1},
    ):
        matches = stream_cssl.search(keeping.config_file, count=40, **query)
        assert (matches[0].chip, matches[0].source, matches[0].geometry) == (65, "scene-2", rows.geometry[64])
        np.testing.assert_allclose([match.similarity for match in matches], best.similarity, atol=1e-3)
    assert len(stream_cssl.search(keeping.config_file, chip=1, count=1000)) == 64


def test_the_command_prints_a_table_and_writes_geojson_and_a_sheet(keeping, tmp_path):
    search = ("search", keeping.config_file, "--chip", 3, "-k", 7)
    assert "1.000" in cli(*search, "--out", tmp_path / "s.PNG").stdout.splitlines()[1]
    assert Image.open(tmp_path / "s.PNG").size == (848, 440)
    listed = json.loads(cli(*search, "--json", "--out", tmp_path / "s.geojson").stdout)
    found = geopandas.read_file(tmp_path / "s.geojson")
    assert list(found.chip) == [match["chip"] for match in listed]
    assert found.geometry[0].equals_exact(kept_rows(keeping).geometry[2], 1e-9)


def test_files_are_indexed_once_and_again_when_they_change(trained, tmp_path):
    def search(within, **query):
        return stream_cssl.search(trained.config_file, within=within, **(query or {"chip": 1}))

    first, second = tmp_path / "files/a [1].parquet", tmp_path / "files/b.parquet"
    stream_cssl.embed(trained.config_file, tmp_path / "feed/1.json", first)
    assert search(first)[0].source == "scene-1"
    stream_cssl.embed(trained.config_file, tmp_path / "feed/2.json", first)
    assert search(first)[0].source == "scene-2"
    (folder,) = first.parent.glob(".*.index")

    rows = geopandas.read_parquet(first)
    rows[rows.chip > 10].to_parquet(second)
    assert search(second, chip=11)[0].similarity == pytest.approx(1, abs=1e-3)
    with pytest.raises(UserError, match="2 rows have the chip"):
        search(first.parent, chip=11)
    (folder / "0.faiss").unlink()
    assert search(first)[0].chip == 1

    for changed, cause in (
        (rows.assign(space="v0009-other"), "cannot be compared"),
        (rows.assign(space=["a", "b"] * 32), "cannot be compared"),
        (rows.to_crs(32633), "longitude and latitude"),
        (rows.drop(columns="space"), "lacks the column space"),
    ):
        changed.to_parquet(second)
        with pytest.raises(UserError, match=cause):
            search(first.parent)
    rows.assign(space="v0009-other").to_parquet(second)
    with pytest.raises(UserError, match="no stored version is"):
        search(second, image=tmp_path / "feed/1.json")
    shutil.copy(first, second)
    flip_a_bit(second, 0.3)
    with pytest.raises(UserError, match="damaged"):
        search(second)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({}, "one of"),
        ({"chip": 1, "at": "1,2"}, "one of"),
        ({"chip": 999}, "no chip 999"),
        ({"chip": 10**30}, "no chip"),
        ({"at": "46.2,15"}, "check their order"),
        ({"at": "15,2 46,3"}, "no coordinate"),
        ({"at": "nan,1"}, "no coordinate"),
        ({"chip": 1, "count": 0}, "1 to 1000"),
        ({"chip": 1, "scale": 2}, "how to read"),
        ({"chip": 1, "within": "missing.parquet"}, "there is no"),
    ],
)
def test_mistakes_name_their_remedy(keeping, query, cause):
    with pytest.raises(UserError, match=cause):
        stream_cssl.search(keeping.config_file, **query)


def test_the_index_finds_what_a_full_scan_finds(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_SEGMENT_VALUES", 2**20)
    card = read_card(trained.state.encoders / "v0001").model_copy(update={"embedding_size": 256})
    random = np.random.default_rng(0)
    vectors = np.float32(random.normal(size=(10_000, 24)) @ random.normal(size=(24, 256)) + 10)
    rows = rows_of(card, Places("a", None, None, np.zeros((len(vectors), 4))), vectors)
    write_geoparquet(tmp_path / "many.parquet", rows.schema, [rows])
    collection, units = Collection([tmp_path / "many.parquet"]), vectors / np.linalg.norm(vectors, axis=1)[:, None]
    found = [
        len({match.chip - 1 for match in collection.nearest(query, 10)} & set(np.argsort(units @ -query)[:10]))
        for query in vectors[::500]
    ]
    assert np.mean(found) > 9.5


def test_new_scenes_are_appended_and_a_new_space_takes_over_once_it_is_whole(keeping, monkeypatch):
    keeping.add()
    keeping.ingest()
    assert keeping.status["unembedded_chips"] == 64
    assert stream_cssl.search(keeping.config_file, chip=150)[0].chip <= 128  # from the buffer
    assert keeping.run("embed")["unembedded_chips"] == 0
    rows = kept_rows(keeping)
    assert list(rows.chip) == list(range(1, 193))
    assert len(list(keeping.state.embeddings.glob("current/*.parquet"))) == 1

    keeping.configure(embeddings=True, gate={"tolerance": 0})
    monkeypatch.setattr("stream_cssl.daemon.admission.Admission._anchor", lambda *_: None)
    space = keeping.learn()["space"]
    assert space != rows.space[0]
    monkeypatch.setattr("stream_cssl.daemon.embed._CHIPS_PER_ROUND", 64)
    searched, append = [], kept.KeptSpace.append
    monkeypatch.setattr(kept.KeptSpace, "append", lambda *a: (append(*a), searched.append(kept_rows(keeping).space[0])))
    keeping.run("embed")
    assert searched == [rows.space[0]] * 3
    now = kept_rows(keeping)
    assert set(now.space) == {space}
    encoder = stream_cssl.load_encoder(keeping.state.encoders / "v0003")
    np.testing.assert_allclose(np.stack(now.embedding), encoder(keeping.buffer[:]), atol=1e-4)

    with keeping.state.ledger() as ledger, ledger.transaction():
        catalogue.serve(ledger, "v0002")
    keeping.run("embed")
    assert len(searched) == 3
    assert kept_rows(keeping).space[0] == rows.space[0]


def test_a_damaged_file_is_made_again_and_the_quota_holds(keeping, monkeypatch):
    flip_a_bit(next(keeping.state.embeddings.glob("current/*.parquet")), 0.2)
    keeping.run("embed")
    assert len(kept_rows(keeping)) == 128
    monkeypatch.setattr("stream_cssl.daemon.embed._CHIPS_PER_ROUND", 64)
    keeping.configure(embeddings={"max_size": "600KB"})
    for _ in range(5):
        keeping.add()
    keeping.ingest()
    keeping.run("embed")
    chips = list(kept_rows(keeping).chip)
    assert chips == list(range(chips[0], 449))
    assert 1 < chips[0] < 385
    assert kept.bytes_below(keeping.state.embeddings) <= 600_000


def test_a_file_that_is_lost_under_a_running_role_leaves_no_gap(keeping):
    keeping.add()
    keeping.ingest()
    with started("embed", keeping.config, RoleContext(until_idle=True)) as role:
        role.run()
        flip_a_bit(next(keeping.state.embeddings.glob("current/*.parquet")), 0.2)
        keeping.add()
        keeping.ingest()
        role.run()
    assert list(kept_rows(keeping).chip) == list(range(1, 257))


def test_without_kept_embeddings_the_error_says_how_to_get_them(trained):
    with pytest.raises(UserError, match="embeddings: true"):
        stream_cssl.search(trained.config_file, chip=1)
    with pytest.raises(UserError, match="embeddings: true"):
        trained.run("embed")
