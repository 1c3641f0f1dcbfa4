import json
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

from stream_cssl.daemon.watching import looks_like_cloud
from stream_cssl.state.layout import ChipLayout
from tests.daemon.test_learn import with_weights_file
from tests.support.feeds import RGB, Feed, digital_numbers, flip_a_bit, tiles
from tests.support.processes import cli

ROOMY = {"schedule": {"min_chips": 32, "max_chips": 10_000}, "train": {"steps": 1}}


def add(feed, count, tint=(1, 1, 1), **options):
    for _ in range(count):
        values = (digital_numbers(len(feed.items), 64) - 1000) * np.reshape(tint, (3, 1, 1)) + 1000
        feed.add(values=values.astype(np.uint16), **options)


def tasks(status):
    return [(task["chips"], task["reason"]) for task in status["recent_tasks"]]


def shifted(feed, **sections):
    feed.configure(**(ROOMY | sections))
    add(feed, 8)
    add(feed, 4, tint=(2, 1, 0.2))
    feed.ingest()
    return feed


def test_a_task_closes_where_the_feed_shifts(feed):
    assert tasks(shifted(feed).learn()) == [(8 * 16, "drift"), (4 * 16, "idle")]
    assert feed.card("v0002")["teacher"] == "v0001"


def test_drift_can_be_switched_off(feed):
    assert tasks(shifted(feed, schedule={**ROOMY["schedule"], "drift": False}).learn()) == [(12 * 16, "idle")]


def test_a_restart_and_a_new_version_neither_hide_a_shift_nor_make_one(feed):
    feed.configure(**ROOMY)
    for count, tint in ((5, (1, 1, 1)), (4, (1, 1, 1))):
        add(feed, count, tint)
        feed.ingest()
        feed.learn()
    add(feed, 2)
    add(feed, 3, tint=(2, 1, 0.2))
    feed.ingest()
    assert tasks(feed.learn()) == [(80, "idle"), (64, "idle"), (32, "drift"), (48, "idle")]


@pytest.mark.parametrize("upset", ["none", "masked cloud", "unmasked cloud", "back-fill"])
def test_a_cloudy_week_or_a_back_fill_is_no_shift(feed, upset):
    feed.configure(**ROOMY)
    add(feed, 8)
    feed.ingest()
    half_cloudy = np.repeat(np.uint8([4, 9]), 16 * 32).reshape(32, 32)
    for day in range(1, 5):
        if upset == "unmasked cloud":
            feed.add(values=digital_numbers(day, 64) + 4000)
        else:
            when = {"datetime": f"2025-03-0{day}T10:00:00Z"} if upset == "back-fill" else None
            add(feed, 1, (2, 1, 0.2), scl=half_cloudy if upset == "masked cloud" else None, properties=when)
    feed.ingest()
    assert ("drift" in dict(map(reversed, tasks(feed.learn())))) == (upset == "none")


def test_a_damaged_scene_is_passed_over(feed):
    flip_a_bit(min(shifted(feed).state.buffer.glob("chips/*/pixels/c.*")))
    assert tasks(feed.learn())[0] == (8 * 16, "drift")


def test_training_goes_on_without_the_starting_weights(feed, caplog):
    with_weights_file(feed)
    for serving in ("v0001", "v0002"):
        feed.add()
        feed.ingest()
        assert feed.learn()["serving"] == serving
        (feed.folder / "start.safetensors").unlink(missing_ok=True)
        (feed.state.encoders / "v0000" / "model.safetensors").unlink(missing_ok=True)
    assert "no shifts are found" in caplog.text


def test_an_operator_closes_a_task(feed):
    assert "in a task already" in cli("close-task", feed.config_file).stdout
    assert not feed.state.root.exists()
    add(feed, 1)
    feed.ingest()
    assert "Closed task 1 with 16 chips (manual)" in cli("close-task", feed.config_file).stdout
    assert feed.learn()["serving"] == "v0001"


def test_closing_a_task_first_migrates_an_older_state(feed):
    with tarfile.open(Path(__file__).parents[1] / "storage" / "formats" / "1.tar.xz") as archive:
        archive.extractall(feed.folder, filter="data")
    assert "Closed task 2 with 28 chips" in cli("close-task", feed.config_file).stdout


def test_real_cloud_is_told_from_ground_without_the_mask(series):
    def chips(file):
        with rasterio.open(file) as raster:
            return tiles(raster.read(out_shape=(1, 915, 915))[:, :896, :896], 32)

    said, cloud = [], []
    for scene in series.glob("S2*"):
        item = json.loads(next(scene.glob("*.json")).read_text())
        red, green, blue, classes = (chips(scene / item["assets"][name]["href"]) for name in (*RGB, "scl"))
        layout = ChipLayout(RGB, ("reflectance",) * 3, 32, 120)
        said += list(looks_like_cloud(np.concatenate([red, green, blue], 1) * np.float32(1e-4), layout))
        cloud += list(np.isin(classes, (8, 9)).mean((1, 2, 3)))
    said, cloud = np.array(said), np.array(cloud)
    assert said[cloud > 0.9].mean() > 0.8
    assert not said[cloud < 0.1].any()


@pytest.mark.skipif(os.environ.get("CI") != "true", reason="downloads weights; set CI=true to run it")
def test_the_default_encoder_finds_a_shift_in_real_images(real_data, tmp_path):
    feed = Feed(tmp_path)
    encoder = {"backbone": None, "weights": "default", "input_size": 64}
    feed.configure(**ROOMY | {"chips": {"size": 64}, "encoder": encoder, "train": {"steps": 1, "readout": False}})
    for cover, count in (("AnnualCrop", 8), ("Residential", 3)):
        files = sorted((real_data / "eurosat" / "2750" / cover).iterdir())[: 16 * count]
        for scene in np.stack([np.array(Image.open(file)) for file in files]).reshape(count, 4, 4, 64, 64, 3):
            mosaic = scene.transpose(4, 0, 2, 1, 3).reshape(3, 256, 256)
            feed.add(values=mosaic, band_fields={}, west=512_000)
    feed.ingest()
    assert tasks(feed.learn()) == [(8 * 16, "drift"), (3 * 16, "idle")]
