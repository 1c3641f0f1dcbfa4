import json
import re
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio.warp import transform

import stream_cssl
from stream_cssl import UserError
from stream_cssl.demo.landscapes import LAND_COVERS
from stream_cssl.embedding import pieces
from stream_cssl.embedding.footprints import footprints
from tests.support.feeds import NORTH, RGB, WEST, digital_numbers, flip_a_bit, write_raster
from tests.support.processes import cli
from tests.support.servers import nginx

TAGS = {"descriptions": RGB, "scales": [1e-4] * 3, "offsets": [-0.1] * 3}


@pytest.fixture
def embed(trained, monkeypatch):
    monkeypatch.chdir(trained.folder)

    def embed(inputs, **options):
        stream_cssl.embed(trained.config_file, inputs, "out.parquet", **options)
        return geopandas.read_parquet("out.parquet")

    return embed


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "_MOST_ACROSS", 3)


def expected(feed, chips, version="v0002"):
    return stream_cssl.load_encoder(feed.state.encoders / version)(chips).numpy()


def assert_embeds(rows, values):
    in_order = rows.assign(row=[-b[3] for b in rows["bounds"]], column=[b[0] for b in rows["bounds"]])
    np.testing.assert_allclose(np.stack(in_order.sort_values(["source", "row", "column"]).embedding), values, atol=1e-4)


@pytest.mark.parametrize(
    "given", ["buffer", "Sources", "feed", "feed/catalog.json", ["feed/1.json", Path("feed/2.json")]]
)
def test_every_way_to_name_the_feed_gives_ingests_chips(trained, embed, small_pieces, given):
    rows, buffer = embed(given), trained.buffer
    assert_embeds(rows, expected(trained, buffer[:]))
    assert list(rows.chip) == list(range(1, 129))
    assert set(zip(rows.source, rows.datetime.dt.day, rows.version, strict=True)) == {
        ("scene-1", 1, "v0002"),
        ("scene-2", 2, "v0002"),
    }
    assert set(rows.space) == {trained.card("v0002")["space"]}
    np.testing.assert_allclose(rows.to_crs(32633).bounds, np.stack(rows["bounds"]), atol=1e-4)
    assert set(map(tuple, rows["bounds"])) == {buffer.record(index).bounds for index in range(64)}
    assert not list(trained.folder.glob(".out*"))


def test_the_command_writes_and_reports(trained):
    out = trained.folder / "new" / "chips.Parquet"
    result = cli("embed", trained.config_file, trained.catalogue, "--out", out, "--version", "1", "--since", "2026/3/2")
    assert "64 embeddings by v0001" in result.stdout
    assert "0 of 64 chips" in result.stderr
    assert_embeds(geopandas.read_parquet(out), expected(trained, trained.buffer[64:], "v0001"))
    west, south, east, north = geopandas.read_parquet(out).geometry[0].buffer(-1e-4).bounds
    assert len(geopandas.read_parquet(out, bbox=(west, south, east, north))) == 1


def test_rasters_folders_and_links(trained, embed, tmp_path):
    values, wanted = digital_numbers(1), expected(trained, trained.buffer[:64])
    write_raster(tmp_path / "own/Scene.TIF", values, tags=TAGS)
    (tmp_path / "own/notes.json").write_text("{}")
    (tmp_path / "own/._Scene.TIF").write_text("left by macOS")
    for named in ("own", "own/Scene.TIF", ["own", "own/Scene.TIF"]):
        rows = embed(named)
        assert_embeds(rows, wanted)
        assert set(rows.source) == {"own/Scene.TIF"}
        assert rows.datetime.isna().all()
    assert_embeds(embed(sorted(Path("feed/1").iterdir()), scale=1e-4, offset=-0.1), wanted)
    write_raster(tmp_path / "bare.tif", values[::-1].copy())
    assert_embeds(embed("bare.tif", bands="Blue, green,red", scale=1e-4, offset=-0.1), wanted)
    with nginx(tmp_path, tmp_path / "nginx") as url:
        rows = embed(f"{url}/own/Scene.TIF?signature=secret")
        assert_embeds(rows, wanted)
        assert set(rows.source) == {f"{url}/own/Scene.TIF"}
        assert_embeds(embed(f"{url}/feed/1.json"), wanted)


def test_a_sources_rules_apply_to_its_own_files_alone(trained, embed, tmp_path):
    rules = {"scale": 1e-4, "offset": -0.1, "file_bands": RGB}
    trained.configure({"type": "folder", "name": "drop", "path": "incoming", **rules})
    for folder in ("incoming", "incoming-too"):
        write_raster(tmp_path / folder / "a.tif", digital_numbers(1))
    wanted = expected(trained, trained.buffer[:64])
    for named in ("incoming/a.tif", "sources"):
        assert_embeds(embed(named), wanted)
    with pytest.raises(UserError, match="nothing was written"):
        embed("incoming-too/a.tif")
    assert_embeds(embed("incoming-too/a.tif", source="Drop"), wanted)


def test_cut_outs_pictures_clouds_and_areas(trained, embed, tmp_path):
    write_raster(tmp_path / "one.tif", digital_numbers(1)[:, :16, :16], tags=TAGS, west=WEST + 33, north=NORTH - 71)
    rows = embed("one.tif")
    assert_embeds(rows, expected(trained, trained.buffer[:1]))
    np.testing.assert_allclose(rows["bounds"][0], (WEST + 33, NORTH - 231, WEST + 193, NORTH - 71))

    write_raster(tmp_path / "p.png", np.full((3, 16, 32), 100, np.uint8), driver="PNG", crs=None)
    with pytest.raises(UserError, match="give a `scale`"):
        embed("p.png")
    rows = embed("p.png", scale=0.001)
    assert_embeds(rows, expected(trained, np.full((2, 3, 16, 16), 0.1)))
    assert rows.geometry.isna().all()

    trained.add(scl=np.uint8([4] * 32 + [4, 9] * 16)[:, None].repeat(64, 1))
    clear = embed("feed/3.json")
    assert (len(clear), len(embed("feed/3.json", min_clear=0))) == (32, 64)
    assert len(embed("feed/3.json", bbox=clear.geometry[0].bounds)) == 1


def test_a_raster_has_a_pixel_a_chip(trained, embed, small_pieces):
    trained.add("../up", scl=np.repeat(np.uint8([4, 9, 4, 4]), 16)[:, None].repeat(64, 1))
    rows = embed("feed/3.json")
    with pytest.raises(UserError, match=r"\{scene\}"):
        stream_cssl.embed(trained.config_file, "feed", "map.tif")
    done = stream_cssl.embed(trained.config_file, "feed", "maps/{scene}.tif")
    assert [file.name for file in done.files] == sorted(p.name for p in Path("maps").iterdir())
    with rasterio.open("maps/up.tif") as file:
        assert (file.shape, file.crs.to_epsg(), file.tags()["space"]) == ((8, 8), 32633, done.space)
        assert tuple(file.bounds) == (WEST, NORTH - 1280, WEST + 1280, NORTH)
        centres = rows.to_crs(32633).centroid
        np.testing.assert_allclose(
            list(file.sample(zip(centres.x, centres.y, strict=True))), np.stack(rows.embedding), atol=1e-4
        )
        assert np.isnan(file.read()[:, 2:4]).all()
    assert stream_cssl.embed(trained.config_file, "feed", "maps/{scene}.tif") == done


def test_a_stopped_run_resumes_with_the_version_that_it_began_with(trained, embed, small_pieces):
    def stop(done, total):
        if done > 70:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        embed("feed", progress=stop)
    assert not Path("out.parquet").exists()
    trained.add()
    trained.ingest()
    assert trained.learn()["serving"] == "v0003"
    seen = []
    rows = embed("feed", progress=lambda *counts: seen.append(counts))
    assert 70 < seen[0][0] < 128
    assert seen[-1] == (192, 192)
    assert_embeds(rows, expected(trained, trained.buffer[:]))
    assert set(embed("feed/1.json").version) == {"v0003"}


def test_a_bad_scene_costs_only_itself(trained, embed):
    red = trained.folder / "feed/1/red.tif"
    whole = red.read_bytes()
    red.write_bytes(whole[:20_000])
    with pytest.raises(UserError, match=r"(?s)the other 64 chips.*scene-1: .*damaged"):
        embed("feed")
    assert set(geopandas.read_parquet("out.parquet").source) == {"scene-2"}
    red.write_bytes(whole)
    assert len(embed("feed")) == 128
    flip_a_bit(next(trained.state.buffer.glob("chips/*65/pixels/c.*")))
    with pytest.raises(UserError, match="scene-2: the shard"):
        embed("buffer")


@pytest.mark.parametrize(
    ("inputs", "out", "options", "cause"),
    [
        ("nothing.tif", "o.parquet", {}, "there is no 'nothing.tif'"),
        ("config.yaml", "o.parquet", {}, "neither a STAC file nor a raster"),
        ("state/locks", "o.parquet", {}, "holds no raster"),
        ("feed", "o.csv", {}, "like chips.parquet"),
        ("feed", "feed/1/red.tif", {}, "did not write it"),
        ("feed", "o.parquet", {"version": "v9"}, "those stored are v0001, v0002"),
        ("feed", "o.parquet", {"space": "other"}, "no accepted version"),
        ("feed", "o.parquet", {"verison": "1"}, "did you mean `version`"),
        ("feed", "o.parquet", {"since": "3/1/2026"}, "year-first"),
        ("feed", "o.parquet", {"since": "2030-01-01"}, "list no scene"),
        ("feed", "o.parquet", {"bbox": "1,2,3"}, "west, south"),
        ("feed", "o.parquet", {"bbox": "1,2,3,4"}, "check any `bbox`"),
        ("feed", "o.parquet", {"source": "x"}, "there is no source"),
        ("feed/1", "o.parquet", {"since": "2026-01-01"}, "chooses among STAC items"),
        ("buffer", "o.parquet", {"scale": 2}, "does not apply"),
        (["buffer", "feed"], "o.parquet", {}, "goes alone"),
    ],
)
def test_mistakes_name_their_remedy_and_leave_nothing(trained, embed, inputs, out, options, cause):
    before = set(trained.folder.iterdir())
    with pytest.raises(UserError, match=cause):
        stream_cssl.embed(trained.config_file, inputs, out, **options)
    assert set(trained.folder.iterdir()) == before


@given(st.sampled_from([32601, 32660, 32633, 32760]), st.floats(2e5, 8e5), st.floats(1e6, 7e6), st.floats(100, 2e5))
def test_a_footprint_holds_its_centre_and_never_spans_the_globe(zone, x, y, side):
    (shape,) = footprints(f"EPSG:{zone}", np.array([[x, y, x + side, y + side]]))
    assert shape.is_valid
    assert shape.area < 20
    assert shape.intersects(shapely.Point(*np.ravel(transform(zone, 4326, [x + side / 2], [y + side / 2]))))


def test_a_footprint_across_the_antimeridian_is_cut_there():
    (x,), (y,) = transform(4326, 32660, [180], [65])
    (shape,) = footprints("EPSG:32660", np.array([[x - 300, y, x + 340, y + 640]]))
    assert (len(shape.geoms), shape.bounds[0], shape.bounds[2]) == (2, -180, 180)


def test_the_classifier_guide(feed, monkeypatch, capsys):
    monkeypatch.chdir(feed.folder)
    random, names = np.random.default_rng(0), list(LAND_COVERS)
    for at, cover in enumerate(LAND_COVERS.values()):
        feed.add(values=((cover(random, 128) + 0.1) * 1e4).astype(np.uint16), west=WEST + 1280 * at)
    feed.ingest()
    feed.learn()
    feed.config_file.rename("feed.yaml")
    across, down = random.uniform(0, 1280 * len(names), 50), random.uniform(0, 1280, 50)
    labels = {"label": [names[int(x // 1280)] for x in across]}
    geopandas.GeoDataFrame(labels, geometry=shapely.points(WEST + across, NORTH - down), crs=32633).to_file(
        "labels.geojson"
    )

    guide = (Path(__file__).parents[2] / "docs/classifier.md").read_text()
    exec(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1], {})
    mapped = geopandas.read_file("land-cover.gpkg")
    assert (mapped.label == [names[int(source[-1]) - 1] for source in mapped.source]).mean() > 0.7  # a third is chance
    assert int(json.loads(capsys.readouterr().out.partition("%")[0])) > 60
