"""Items as users' tools write them, overrides, several sources, and sources from other packages."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from rasterio.warp import transform

from tests.support.feeds import NORTH, RGB, WEST, digital_numbers, tiles, write_raster
from tests.support.processes import cli

SCALED = {"scales": (1e-4,) * 3, "offsets": (-0.1,) * 3}
BGR = RGB[::-1]


@pytest.mark.parametrize(
    ("asset", "properties", "tags", "settings"),
    [
        # rio-stac and `gdalinfo -json` number the bands, and b2 is not Sentinel-2's B02
        (
            {
                "eo:bands": [{"name": f"b{at}", "description": name} for at, name in enumerate(BGR, 1)],
                "raster:bands": [{"scale": 1, "offset": 0}] * 3,
            },
            {},
            {},
            {},
        ),
        (
            {
                "eo:bands": [
                    {"name": "b1", "description": "gray"},
                    {"name": "b2", "description": "undefined"},
                    {"name": "b3"},
                ]
            },
            {},
            {},
            {"file_bands": BGR},
        ),
        ({}, {"eo:bands": [{"name": name.title()} for name in BGR]}, {}, {}),
        ({}, {"bands": [{"eo:common_name": name} for name in BGR]}, {}, {}),
        ({"type": "image/tiff; application=geotiff"}, {}, {"descriptions": BGR}, {}),
        ({}, {}, {"descriptions": [f"B{at}, central wavelength" for at in (2, 3, 4)]}, {}),
        ({}, {}, {}, {"assets": {"red": 3, "green": {"band": 2}, "blue": "IMAGE"}}),
        ({"eo:bands": [{"name": name} for name in RGB]}, {}, {}, {"file_bands": BGR}),
    ],
)
def test_one_file_with_its_bands_named_anywhere(feed, asset, properties, tags, settings):
    item = feed.add(values=digital_numbers(1)[:0], properties=properties)
    write_raster(feed.catalogue.parent / "my scene.tif", digital_numbers(1)[::-1], tags=SCALED | tags)
    item["assets"] = {"image": {"href": "my scene.tif"} | asset}
    item["bbox"] = [WEST, NORTH - 1280, WEST + 1280, NORTH]  # in the file's metres, a common slip
    feed.publish()
    feed.configure(source=settings | {"bbox": [14, 46, 16, 47]})
    assert (feed.ingest()["chips"], feed.reasons) == (64, {})
    np.testing.assert_allclose(feed.buffer[:], tiles(digital_numbers(1) * 1e-4 - 0.1, 16), atol=1e-6)


def test_a_band_has_its_own_scaling_and_the_mask_can_be_named_or_left_out(feed):
    scl = np.full((64, 64), 4, np.uint8)
    scl[32:] = 9
    item = feed.add(scl=scl)
    item["assets"]["classes"] = item["assets"].pop("scl")
    feed.publish()
    assets = {"scl": "classes", "green": {"scale": 2e-4}, "blue": {"offset": 0}}
    feed.configure(source={"assets": assets})
    assert feed.ingest()["chips"] == 32
    expected = digital_numbers(1)[:, :16, :16] * np.array([1e-4, 2e-4, 1e-4])[:, None, None] - [[[0.1]], [[0]], [[0]]]
    np.testing.assert_allclose(feed.buffer[0], expected, atol=1e-6)
    feed.configure(source={"assets": assets, "use_mask": False}, state_dir="unmasked")
    assert "stored 64 chips (no cloud mask)" in cli("ingest", feed.config_file).stderr


def test_tiles_of_one_pass_overlap_across_utm_zones(feed):
    (west,), (north,) = transform("EPSG:32633", "EPSG:32634", [WEST + 640], [NORTH])
    feed.add("a", day=1)
    feed.add("b: half over a", day=1, crs="EPSG:32634", west=west // 160 * 160, north=north // 160 * 160)
    feed.add("c: far away", day=1, crs="EPSG:32703")
    feed.ingest()
    first, second, third = (chips for (chips,) in feed.rows("SELECT chips FROM scenes ORDER BY item"))
    assert (first, third) == (64, 64)
    assert 28 <= second <= 42


def test_two_sources_with_two_areas_get_their_own_chips_of_one_scene(feed):
    feed.add()
    # 15° east is x = 500,000, and 0.00415° further is two chips.
    area = {"type": "Polygon", "coordinates": [[[15.00415, 46], [15.01245, 46], [15.01245, 47], [15.00415, 47]]]}
    (feed.folder / "area.geojson").write_text(json.dumps(area))
    source = {"type": "stac", "url": "feed"}
    feed.configure(sources=[source | {"bbox": [14, 46, 15.0083, 47]}, source | {"area": "area.geojson"}])
    assert feed.ingest()["chips"] == 48
    assert {feed.buffer.record(index).bounds[0] for index in range(48)} == {WEST + 160 * at for at in range(6)}


def test_one_source_reads_what_another_could_not(feed):
    feed.add(band_fields={})
    source = {"type": "stac", "url": "feed", "name": "unscaled"}
    feed.configure(sources=[source])
    feed.ingest()
    feed.configure(sources=[source, source | {"name": "scaled", "scale": 1e-4}])
    assert (feed.ingest()["chips"], feed.ingest()["scenes"]) == (64, 1)


@pytest.mark.parametrize("command", ["ingest", "check"])
@pytest.mark.parametrize("chips", [{"size": 32}, {"bands": ["red"]}, {"resolution": 20}])
def test_other_chips_need_a_new_state_directory(feed, command, chips):
    feed.add()
    feed.ingest()
    feed.configure(chips=chips)
    assert re.search(rf"`chips.{next(iter(chips))}`.*new `state_dir`", cli(command, feed.config_file, expect=1).stderr)


def test_the_source_in_the_connectors_readme_works_through_its_entry_point(feed, tmp_path):
    readme = (Path(__file__).parents[2] / "connectors/README.md").read_text()
    package = tmp_path / "site" / "my_source-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: my-source\nVersion: 1\n")
    group, name, target = re.search(r'entry-points\."(.*)"\]\n(\w+) = "(.*)"', readme).groups()
    (package / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    (package.parent / f"{target.partition(':')[0]}.py").write_text(
        re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    )
    raster = write_raster(tmp_path / "a.tif", digital_numbers(1))
    (tmp_path / "list.csv").write_text(f"2026-03-01,{raster}\n")
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    feed.configure(source={"type": name, "fiel": "list.csv"})
    assert "did you mean `file`" in cli("ingest", feed.config_file, env=environment, expect=1).stderr
    feed.configure(source={"type": name, "file": "list.csv"})
    cli("ingest", feed.config_file, env=environment)
    np.testing.assert_allclose(feed.buffer[:], tiles(digital_numbers(1) * 1e-4, 16), atol=1e-6)
