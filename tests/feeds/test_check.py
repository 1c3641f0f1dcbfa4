import json

import numpy as np
import pytest
from matplotlib.image import imread

from tests.support.processes import cli


def check(feed, *arguments, **options):
    return cli("check", feed.config_file, *arguments, cwd=feed.folder, **options)


def test_check_foretells_what_ingest_stores_and_stores_nothing(feed):
    scl = np.full((64, 64), 4, np.uint8)
    scl[48:] = 9
    values = np.full((3, 128, 128), 1500, np.uint16)
    values[:, :8] = 0
    for day in (1, 3, 5):
        feed.add(rf"$\bad{{$ <b>{day}", values, day=day, scl=scl)
    (source,) = json.loads(check(feed, "--json").stdout)["sources"]
    assert not feed.state.root.exists()
    scene = source["tried"][0]
    assert (scene["cells"], scene["chips"], scene["rejected"], scene["mask"]) == (
        64,
        40,
        {"masked": 16, "nodata": 8},
        "scl",
    )
    assert [(band["asset"], band["offset"], band["rule"]) for band in scene["bands"]] == [
        (name, -0.1, "item") for name in ("red", "green", "blue")
    ]
    assert scene["bands"][0]["percentiles"] == pytest.approx([0.05] * 3)
    now = feed.ingest()
    assert source["per_day"] == pytest.approx(
        {"scenes": 0.5, "chips": now["chips"] / 6, "bytes": now["buffer_bytes"] / 6}
    )
    colours = {
        tuple(colour) for colour in np.round(imread(feed.folder / "check.png")[..., :3], 1).reshape(-1, 3).tolist()
    }
    assert (1, 0, 1) in colours


def test_check_says_what_is_missing(feed):
    assert "nothing to try yet" in check(feed).stdout
    feed.add(band_fields={})
    assert "set `scale`" in check(feed, expect=1).stderr
    feed.configure(source={"scale": 1e-4})
    assert "no cloud mask, so screened for nodata alone" in check(feed).stdout
    feed.configure(source={"url": "nowhere.json"})
    assert "check the source's `url`" in check(feed, expect=1).stderr


def test_the_sheet_is_not_written_where_it_would_be_ingested(feed):
    feed.configure(source={"type": "folder", "path": "."})
    assert "--out" in check(feed, expect=1).stderr
