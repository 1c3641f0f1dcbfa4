"""Every kind of real scene is stored rightly, or refused for a stated reason."""

import numpy as np
import pytest
import rasterio

from tests.support.feeds import write_raster

TWELVE = ["b01", "b02", "b03", "b04", "b05", "b06", "b07", "b08", "b8a", "b09", "b11", "b12"]
EUROSAT = ["b01", "b02", "b03", "b04", "b05", "b06", "b07", "b08", "b09", "b10", "b11", "b12", "b8a"]


def folder(feed, path, chips, **settings):
    feed.configure(source={"type": "folder", "path": str(path), "settle": "0.01s", **settings}, chips=chips)
    return feed.ingest()


def under(buffer, index, path, band=1):
    """The file's stored values at the centres of a chip's pixels."""
    west, _, _, north = buffer.record(index).bounds
    steps = (np.arange(buffer.size) + 0.5) * buffer.resolution
    with rasterio.open(path) as file:
        rows, columns = rasterio.transform.rowcol(
            file.transform, *(axis.ravel() for axis in np.meshgrid(west + steps, north - steps))
        )
        return file.read(band)[np.clip(rows, 0, file.height - 1), np.clip(columns, 0, file.width - 1)].reshape(
            buffer.size, -1
        )


@pytest.mark.parametrize("through", ["items", "folder"])
def test_landsat(feed, real_data, through):
    root, chips = real_data / "scenes/landsat", {"size": 8, "resolution": 500, "bands": ["red", "nir"]}
    if through == "folder":
        folder(feed, root, chips)
    else:
        feed.configure(sources=[{"type": "stac", "url": str(path)} for path in root.glob("*/*.json")], chips=chips)
        feed.ingest()
    buffer = feed.buffer
    assert (feed.rows("SELECT DISTINCT platform, mask FROM scenes"), feed.status["scenes"]) == (
        [("landsat-8", "qa_pixel")],
        2,
    )
    assert len(buffer) > 100
    for index in range(0, len(buffer), 37):
        (red,) = root.glob(f"*/{buffer.record(index).item.rpartition('/')[2]}_SR_B4.TIF")
        assert (under(buffer, index, str(red).replace("SR_B4", "QA_PIXEL")) & 31 == 0).mean() >= 0.9
        valid = buffer.valid(index)
        expected = under(buffer, index, red)[valid].mean() * 2.75e-5 - 0.2
        assert buffer[index][0][valid].mean() == pytest.approx(expected, abs=0.02)


def test_twelve_bands_a_file_each(feed, real_data):
    root, chips = real_data / "scenes/sentinel2-12band", {"size": 64, "bands": TWELVE}
    folder(feed, root, chips)
    assert "set `scale`" in feed.reasons["."]
    assert 225 <= folder(feed, root, chips, scale=1e-4)["chips"] <= 289
    np.testing.assert_allclose(feed.buffer[100][3], under(feed.buffer, 100, root / "B04.tif") * 1e-4, atol=1e-6)
    assert np.corrcoef(feed.buffer[100][8].ravel(), under(feed.buffer, 100, root / "B8A.tif").ravel())[0, 1] > 0.9


def test_naip_with_near_infrared_tagged_as_alpha(feed, real_data):
    root = real_data / "scenes/naip"
    now = folder(feed, root, {"size": 32, "resolution": 0.6, "max_per_scene": 8, "bands": ["red", "nir"]})
    buffer = feed.buffer
    assert (now["scenes"], now["quarantined"], buffer.units) == (6, 0, ("brightness",) * 2)
    assert len({buffer.record(index).item for index in range(len(buffer))}) == 6
    for index in range(len(buffer)):
        expected = [under(buffer, index, root / buffer.record(index).item, band).mean() / 255 for band in (1, 4)]
        assert buffer[index].mean(axis=(1, 2)) == pytest.approx(expected, abs=0.05)


def test_thirteen_unnamed_bands(feed, real_data):
    root, chips = real_data / "scenes/eurosat-13band", {"size": 16}
    assert folder(feed, root, chips)["quarantined"] == 3
    assert all("`file_bands`" in reason for reason in feed.reasons.values())
    assert folder(feed, root, chips, file_bands=EUROSAT, scale=1e-4)["quarantined"] == 0
    buffer = feed.buffer
    expected = under(buffer, 0, root / buffer.record(0).item, 4).mean() * 1e-4
    assert buffer[0][0].mean() == pytest.approx(expected, abs=2e-3)


def test_radar_without_a_map_projection_is_refused(feed, real_data):
    folder(feed, real_data / "scenes/sentinel1-grd", {"bands": ["vh"]})
    assert "RTC instead of GRD" in feed.reasons["iw"]


def test_terrain_corrected_radar_is_not_clipped_and_trains(feed):
    # No real RTC scene is at hand: this is speckle, with the encoding that the published items declare.
    power = np.random.default_rng(0).gamma(4, 0.02, (2, 128, 128)).astype(np.float32)
    power[:, 5, 5], power[:, 112:] = (4000, 1e-6), -32768
    item = feed.add(values=power[:0], properties={"platform": "SENTINEL-1A", "sar:product_type": "GRD"})
    for band, image in zip(("vv", "vh"), power, strict=True):
        path = write_raster(feed.catalogue.parent / f"iw-{band}.rtc.tiff", image)
        item["assets"][band] = {"href": path.name, "raster:bands": [{"nodata": -32768, "data_type": "float32"}]}
    feed.publish()
    feed.configure(chips={"bands": ["vv", "vh"]})
    assert feed.ingest()["chips"] == 56
    np.testing.assert_array_equal(feed.buffer[0], power[:, :16, :16])
    assert feed.learn()["serving"] == "v0001"
