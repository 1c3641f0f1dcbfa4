import os
import shutil
import time

import numpy as np
import pytest
import rasterio

from stream_cssl.daemon.polling import Poller
from stream_cssl_connectors.folder.grouping import group_files
from stream_cssl_connectors.source import Listener
from tests.support.feeds import JPEG_2000, RGB, WEST, digital_numbers, tiles, write_raster
from tests.support.processes import cli, eventually, running

NAMED = {"descriptions": RGB, "scales": (1e-4,) * 3, "offsets": (-0.1,) * 3}
PICTURE = (digital_numbers(1) // 16).astype(np.uint8)


@pytest.fixture
def incoming(feed):
    (feed.folder / "incoming").mkdir()
    watch(feed)
    return feed.folder / "incoming"


def watch(feed, sections=None, **settings):
    source = {"type": "folder", "path": "incoming", "settle": "0.05s", "poll_every": "0.1s"} | settings
    feed.configure(source=source, **sections or {})


def reflectance(seed):
    return tiles(digital_numbers(seed) * 1e-4 - 0.1, 16)


LANDSAT, HLS, SAFE = (
    "LC08_L2SP_008059_20191201_20200825_02_T1",
    "HLS.S30.T01GEL.2021001T213113.v2.0",
    "S2A_MSIL2A_20220217T183431_N0510_R027_T13VEK_20240516T022440.SAFE",
)


@pytest.mark.parametrize(
    ("paths", "scenes"),
    [
        (["a/B04.tif", "a/b8a.TIFF", "a/TCI.tif", "a/thumbnail.png", "b/Red.tif"], {"a": ["B04", "b8a"], "b": ["Red"]}),
        (
            ["x_red.png", "x_nir.png", "y-red.png", "hundred.png"],
            {"x": ["nir", "red"], "y": ["red"], "hundred.png": ["image"]},
        ),
        (
            [
                f"{LANDSAT}_{end}"
                for end in ("SR_B4.TIF", "QA_PIXEL.TIF", "SR_QA_AEROSOL.TIF", "ST_QA.TIF", "thumb_small.jpeg")
            ],
            {LANDSAT: ["QA_PIXEL", "SR_B4"]},
        ),
        ([f"{HLS}.{end}" for end in ("B04.tif", "Fmask.tif", "SZA.tif", "jpg")], {HLS: ["B04", "Fmask"]}),
        (
            [
                f"{SAFE}/GRANULE/L2A/{end}.jp2"
                for end in (
                    "IMG_DATA/R10m/T_B04_10m",
                    "IMG_DATA/R20m/T_SCL_20m",
                    "IMG_DATA/R10m/T_TCI_10m",
                    "QI_DATA/MSK_DETFOO_B04",
                )
            ],
            {SAFE: ["B04_10m", "SCL_20m"]},
        ),
        (["s1/iw-vv.rtc.tiff", "s1/iw-vh.rtc.tiff"], {"s1/iw": ["vh", "vv"]}),
        (["a_visual.tif", "plot_b99.tif"], {"a_visual.tif": ["image"], "plot_b99.tif": ["image"]}),
    ],
)
def test_files_are_grouped_by_their_names(paths, scenes):
    assert {name: [band for band, _ in members] for name, members in group_files(paths, True).items()} == scenes


def test_multi_band_files_and_a_file_a_band_among_stray_files(feed, incoming):
    write_raster(incoming / "1 ü.TIF", digital_numbers(1), tags=NAMED)
    write_raster(
        incoming / "2_b2.tif", digital_numbers(2)[::-1], tags=NAMED | {"descriptions": ("Blue", "Green", "Red")}
    )
    for band, image in zip(("B04", "B03", "B02"), digital_numbers(3), strict=True):
        write_raster(
            incoming / SAFE / f"GRANULE/L2A/IMG_DATA/R10m/T_{band}_10m.jp2", image, driver="JP2OpenJPEG", **JPEG_2000
        )
    for stray in (".DS_Store", "._1.tif", "notes.txt", "Thumbs.db", "__MACOSX/1.tif"):
        (incoming / stray).parent.mkdir(exist_ok=True)
        (incoming / stray).write_text("stray")
    (incoming / "loop").symlink_to(incoming)
    assert (feed.ingest()["scenes"], feed.reasons) == (3, {})
    np.testing.assert_allclose(feed.buffer[:], np.concatenate([reflectance(seed) for seed in (1, 2, 3)]), atol=1e-6)


def test_plain_pictures_are_cut_as_they_are_and_train(feed, incoming):
    write_raster(incoming / "a.png", PICTURE, crs=None, driver="PNG")
    write_raster(incoming / "b.JPG", PICTURE, crs=None, driver="JPEG", quality=100)
    feed.ingest()
    np.testing.assert_allclose(feed.buffer[:64], tiles(PICTURE / 255, 16), atol=1e-6)
    assert np.abs(feed.buffer[64:] - feed.buffer[:64]).mean() < 0.03
    assert (feed.buffer.record(1).crs, feed.buffer.record(1).bounds, feed.buffer.resolution) == (
        None,
        (16, -16, 32, 0),
        None,
    )
    assert feed.card(feed.learn()["serving"])["units"] == ["brightness"] * 3

    write_raster(incoming / "c.png", PICTURE[::-1].copy(), driver="PNG")  # GDAL puts its place in c.png.aux.xml
    write_raster(incoming / "d.tif", PICTURE, resolution=5)
    assert feed.ingest()["chips"] == 3 * 64 + 16
    assert (feed.buffer.record(128).bounds[0], feed.buffer.resolution) == (WEST, 10)
    assert feed.card(feed.learn()["serving"])["resolution"] == 10


def test_a_copy_adds_nothing_but_new_content_of_the_same_place_and_time_does(feed, incoming):
    for seed in (1, 2):
        os.utime(write_raster(incoming / f"{seed}.tif", digital_numbers(seed), tags=NAMED), (1e9, 1e9))
    watch(feed, {"chips": {"max_per_scene": 20}})
    assert feed.ingest()["chips"] == 40
    shutil.copy(incoming / "1.tif", incoming / "1 copy.tif")
    (incoming / "2.tif").touch()
    assert feed.ingest()["chips"] == 40
    write_raster(incoming / "2.tif", digital_numbers(3), tags=NAMED)
    assert feed.ingest()["chips"] == 60


def test_a_file_is_not_announced_while_it_is_being_written(feed, incoming, tmp_path):
    content = write_raster(tmp_path / "whole.tif", digital_numbers(1), tags=NAMED).read_bytes()
    source = feed.config.sources[0].open(Listener())

    def after_settling():
        list(source.poll())
        time.sleep(0.1)
        return [announced.item for announced in source.poll()]

    with (incoming / "open.tif").open("wb") as copy:
        copy.truncate(len(content))  # as a Windows share does before it sends the bytes
        (incoming / "x_red.tif").write_bytes(content)
        (incoming / "x_green.tif.part").write_bytes(content)
        assert (after_settling(), source.lag) == ([], 2)
    (incoming / "x_green.tif.part").rename(incoming / "x_green.tif")
    assert [announced.item for announced in source.poll()] == ["open.tif"]
    assert after_settling() == ["x"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {"driver": "COG", "blocksize": 128}),
        ("a.jp2", {"driver": "JP2OpenJPEG", **JPEG_2000}),
        ("a.png", {"driver": "PNG", "crs": None}),
    ],
)
def test_a_copy_that_stalls_is_read_when_it_is_whole(feed, incoming, tmp_path, name, options):
    content = write_raster(tmp_path / name, (digital_numbers(1, 1024) // 16).astype(np.uint8), **options).read_bytes()
    watch(feed, {"chips": {"max_per_scene": 4}}, file_bands=list(RGB))
    with running(feed.config_file, "--role", "ingest") as daemon:
        (incoming / name).write_bytes(content[: len(content) * 99 // 100])
        eventually(lambda: feed.status["quarantined"] or feed.status["chips"])
        assert feed.status["chips"] == 0
        (incoming / name).write_bytes(content)
        eventually(lambda: feed.status["chips"] == 4)
        daemon.stop()
    assert (feed.status["scenes"], feed.reasons) == (1, {})


def test_tiles_that_were_never_written_give_no_chips(feed, incoming):
    values = digital_numbers(1)
    values[:, 64:] = 0
    write_raster(incoming / "a.tif", values, tags=NAMED, tiled=True, blockxsize=64, blockysize=64, sparse_ok=True)
    assert feed.ingest()["chips"] == 32


def test_what_cannot_be_known_is_asked_for(feed, incoming):
    write_raster(incoming / "unnamed.tif", digital_numbers(1)[::-1])
    write_raster(incoming / "numbered.tif", digital_numbers(2)[::-1], tags={"descriptions": ("B2", "B3", "B4")})
    for number in (1, 2):
        write_raster(incoming / f"plot_b{number}.tif", digital_numbers(2 + number)[::-1])
    feed.ingest()
    remedies = {"unnamed.tif": "`file_bands`", "numbered.tif": "`platform`", "plot": "`group_bands: false`"}
    assert all(remedy in feed.reasons[item] for item, remedy in remedies.items())
    watch(feed, file_bands="B2, B3, B4", platform="Sentinel-2", group_bands=False, scale=1e-4, offset=-0.1)
    assert feed.ingest()["quarantined"] == 0
    np.testing.assert_allclose(feed.buffer[:], np.concatenate([reflectance(seed) for seed in (1, 2, 3, 4)]), atol=1e-6)


def test_a_missing_folder_is_an_error(feed):
    watch(feed)
    assert "there is no folder at" in cli("ingest", feed.config_file, expect=1).stderr


def test_time_comes_from_a_tag_or_the_file_and_never_from_a_name(feed, incoming):
    for seed, name in enumerate(("20200101.tif", "tagged.tif", "tagged again.tif")):
        path = write_raster(incoming / name, digital_numbers(seed), tags=NAMED)
        if seed:
            with rasterio.open(path, "r+") as file:
                file.update_tags(SENSING_TIME="2024-05-06T07:08:09Z; 2024-05-06T07:08:30Z")
        os.utime(path, (1e9, 1e9))
    assert feed.ingest()["chips"] == 128
    assert [feed.buffer.record(index).acquired.year for index in (0, 64)] == [2001, 2024]


def test_a_file_that_changes_before_its_turn_is_read_only_as_it_ends_up(feed, incoming):
    write_raster(incoming / "a.tif", digital_numbers(1), tags=NAMED)
    feed.state.prepare()
    with feed.state.ledger() as ledger:
        poller = Poller(feed.config, ledger, until_idle=True)
        eventually(lambda: poller.tend() or poller.is_exhausted)
    write_raster(incoming / "a.tif", digital_numbers(2), tags=NAMED)
    assert (feed.ingest()["scenes"], feed.reasons) == (1, {})
    np.testing.assert_allclose(feed.buffer[:], reflectance(2), atol=1e-6)
