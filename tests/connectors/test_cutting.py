import numpy as np
import pytest
import rasterio
import rasterio.shutil

from stream_cssl_connectors.cutting import ChipCutter, Chips, grid_for
from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.faults import GDAL_ERRORS
from stream_cssl_connectors.masks import CLEAR_PIXELS
from stream_cssl_connectors.rasters import RasterFiles
from stream_cssl_connectors.scene import Band, CloudMask, Scaling
from tests.support.feeds import NORTH, WEST, digital_numbers, tiles, write_raster

L2A = Scaling(1e-4, -0.1, "test")


def cut(*paths, size=16, resolution=None, min_clear=0.9, mask=None, scaling=L2A, nodata=0, limit=None):
    bands = [Band("red", str(path), scaling=scaling, nodata=nodata) for path in paths]
    with RasterFiles() as files:
        grid = grid_for([files.open(band.href) for band in bands], size, resolution)
        cutter = ChipCutter(files, bands, mask and CloudMask(str(mask), "scl"), grid, min_clear)
        chips = Chips.joined(list(cutter.cut(cutter.cells(), limit)))
    return chips.take(np.lexsort(chips.cells.T)), cutter


def constant(value, size=64, dtype=np.uint16):
    return np.full((size, size), value, dtype)


def test_chips_are_the_files_own_pixels(tmp_path):
    values = digital_numbers(0, 320)[:1]
    chips, _ = cut(write_raster(tmp_path / "a.tif", values))
    np.testing.assert_allclose(chips.pixels, tiles(values * 1e-4 - 0.1, 16), atol=1e-6)


def test_a_value_below_the_offset_is_negative(tmp_path):
    np.testing.assert_allclose(cut(write_raster(tmp_path / "a.tif", constant(900)))[0].pixels, -0.01, atol=1e-6)


@pytest.mark.parametrize("shift", [0, 5, 3.7])
def test_one_place_is_one_cell_whatever_the_files_extent(tmp_path, shift):
    values = digital_numbers(0)[0]
    whole, _ = cut(write_raster(tmp_path / "a.tif", values, west=WEST + shift, north=NORTH + shift), min_clear=1)
    part = write_raster(tmp_path / "b.tif", values[23:, 9:], west=WEST + shift + 90, north=NORTH + shift - 230)
    part, _ = cut(part, min_clear=1)
    by_cell = {tuple(cell): pixels for cell, pixels in zip(whole.cells, whole.pixels, strict=True)}
    assert len(part) >= 30
    for cell, pixels in zip(part.cells, part.pixels, strict=True):
        np.testing.assert_array_equal(pixels, by_cell[tuple(cell)])
    assert np.isin(np.rint((whole.pixels + 0.1) * 1e4), values).all()


@pytest.mark.parametrize("resolution", [None, 20, 60])
def test_bands_of_10_20_and_60_metres_line_up(tmp_path, resolution):
    def ramp(step):
        centres = (np.arange(5760 // step) + 0.5) * step
        path = tmp_path / f"{step}.tif"
        return write_raster(
            path, (2000 + centres + 2 * centres[:, None]).astype(np.uint16), resolution=step, west=499_200
        )

    chips, cutter = cut(ramp(60), ramp(10), ramp(20), resolution=resolution)
    assert cutter.grid.resolution == (resolution or 10)
    inner = chips.pixels[((chips.cells > chips.cells.min(0)) & (chips.cells < chips.cells.max(0))).all(1)]
    assert len(inner)
    # A shift of one metre would show as 1e-4.
    np.testing.assert_allclose(inner, np.broadcast_to(inner[:, 1:2], inner.shape), atol=5e-5)


@pytest.mark.parametrize("resolution", [4, 10, 30])
def test_untagged_nodata_never_bleeds_into_values(tmp_path, resolution):
    values = constant(1500, 192)
    values[np.triu_indices(192, 40)] = 0
    path = write_raster(tmp_path / "a.tif", values, driver="COG", blocksize=64, overview_resampling="average")
    chips, cutter = cut(path, resolution=resolution, min_clear=0.5)
    np.testing.assert_allclose(chips.pixels, 0.05, atol=1e-6)
    assert not chips.valid.all()
    assert cutter.rejected["nodata"]


def test_cloud_and_nodata_are_judged_per_chip(tmp_path):
    values, classes = constant(1500), constant(4, 32, np.uint8)
    classes[:8, :8] = 9
    classes[:8, 8:16] = 11
    classes[0, 16:22] = 3  # 24 of 256 pixels
    classes[0, 24:31] = 3  # 28
    values[16:18, :16] = 0  # 32
    chips, cutter = cut(
        write_raster(tmp_path / "a.tif", values), mask=write_raster(tmp_path / "m.tif", classes, resolution=20)
    )
    assert cutter.rejected == {"masked": 2, "nodata": 1}
    assert chips.valid.sum((1, 2)).tolist() == [256, 232, *[256] * 11]


@pytest.mark.parametrize(
    ("kind", "kept", "rejected"),
    [
        ("scl", [2, 4, 5, 6, 7, 11], [0, 1, 3, 8, 9, 10]),
        ("qa_pixel", [21824, 21952, 30048], [1, 22280, 23888, 54596]),
        ("fmask", [0, 16, 32, 64], [2, 4, 8, 255]),
    ],
)
def test_mask_classes(kind, kept, rejected):
    assert CLEAR_PIXELS[kind](np.array(kept + rejected, np.uint16)).tolist() == [x in kept for x in kept + rejected]


def test_a_sample_is_filled_from_clear_blocks(tmp_path):
    classes = constant(9, 256, np.uint8)
    classes[:64] = 4
    mask = write_raster(tmp_path / "m.tif", classes, resolution=20)
    chips, _ = cut(write_raster(tmp_path / "a.tif", constant(1500, 512)), mask=mask, limit=100)
    assert len(chips) == 100
    assert chips.valid.all()


@pytest.mark.parametrize(
    ("values", "tags", "expected", "rule"),
    [
        (constant(1500), {"scales": [1e-4], "offsets": [-0.1]}, 0.05, "file tags"),
        (constant(51, dtype=np.uint8), {}, 0.2, "8-bit"),
        (constant(0.25, dtype=np.float32), {}, 0.25, "floating point"),
    ],
)
def test_the_file_has_the_last_word_on_scaling(tmp_path, values, tags, expected, rule):
    chips, cutter = cut(write_raster(tmp_path / "a.tif", values, tags=tags), scaling=None)
    np.testing.assert_allclose(chips.pixels, expected, atol=1e-6)
    assert cutter.scalings[0].rule == rule


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_unscaled_digital_numbers_are_refused_with_the_setting(tmp_path, dtype):
    with pytest.raises(UnusableSceneError, match="set `scale`"):
        cut(write_raster(tmp_path / "a.tif", constant(1500, dtype=dtype)), scaling=None)


def test_a_doubtful_offset_is_checked_against_the_pixels(tmp_path):
    doubtful = Scaling(1e-4, -0.1, "test", verify_offset=True)
    assert len(cut(write_raster(tmp_path / "a.tif", constant(1500)), scaling=doubtful)[0]) == 16
    with pytest.raises(UnusableSceneError, match="offset: 0"):
        cut(write_raster(tmp_path / "b.tif", constant(500)), scaling=doubtful)


def test_degrees_are_warped_to_utm(tmp_path):
    path = write_raster(tmp_path / "a.tif", constant(1500, 200), crs="EPSG:4326", west=15, north=-46, resolution=1e-4)
    chips, cutter = cut(path, resolution=10)
    assert cutter.grid.crs.to_epsg() == 32733
    np.testing.assert_allclose(chips.pixels, 0.05, atol=1e-6)


def test_an_alpha_band_marks_nodata(tmp_path):
    values = np.full((4, 32, 32), 255, np.uint8)
    values[:, :16] = 0
    chips, _ = cut(write_raster(tmp_path / "a.tif", values, alpha="yes", photometric="rgb"), scaling=None, nodata=None)
    assert len(chips) == 2


@pytest.mark.parametrize("resolution", [10, 15])
def test_a_truncated_file_fails_instead_of_giving_zeros(tmp_path, resolution):
    path = write_raster(tmp_path / "a.tif", digital_numbers(0, 512)[0], driver="COG", blocksize=128)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(GDAL_ERRORS):
        cut(path, resolution=resolution)


def test_files_cannot_point_at_other_files(tmp_path):
    other = write_raster(tmp_path / "other.tif", constant(1500))
    rasterio.shutil.copy(other, tmp_path / "vrt.tif", driver="VRT")
    with pytest.raises(GDAL_ERRORS):
        cut(tmp_path / "vrt.tif")
    with rasterio.open(write_raster(tmp_path / "a.tif", constant(1500)), "r+") as file:
        file.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=str(other))
    with pytest.raises(UnusableSceneError, match="another file"):
        cut(tmp_path / "a.tif", resolution=20)


def test_twelve_real_bands_at_three_resolutions(real_data):
    paths = sorted((real_data / "scenes" / "sentinel2-12band").glob("*.tif"))
    chips, cutter = cut(*paths, size=64, scaling=Scaling(1e-4, 0, "test"))
    assert (cutter.grid.resolution, chips.pixels.shape[1]) == (10, 12)
    assert 225 <= len(chips) <= 289

    chips, _ = cut(paths[7], paths[11], size=64, resolution=20, min_clear=1, scaling=Scaling(1e-4, 0, "test"))
    with rasterio.open(paths[7]) as fine, rasterio.open(paths[11]) as coarse:
        row, column = coarse.index(chips.cells[0, 0] * 1280 + 10, -chips.cells[0, 1] * 1280 - 10)
        both = np.stack([fine.read(1).reshape(534, 2, 534, 2).mean((1, 3)), coarse.read(1)])
    np.testing.assert_allclose(chips.pixels[0], both[:, row : row + 64, column : column + 64] * 1e-4, atol=1e-6)


def test_radar_without_a_crs_is_refused(real_data):
    with pytest.raises(UnusableSceneError, match="RTC"):
        cut(real_data / "scenes" / "sentinel1-grd" / "iw-vh.tiff")


@pytest.mark.parametrize("declared", [-9999, float("nan")])
def test_a_nodata_value_that_the_file_cannot_hold_yields_to_its_tag(tmp_path, declared):
    values = constant(1500, 96)
    values[:48] = 7
    chips, _ = cut(write_raster(tmp_path / "a.tif", values, nodata=7), nodata=declared, resolution=15)
    np.testing.assert_allclose(chips.pixels, 0.05, atol=1e-6)


def test_an_impossible_pixel_size_is_refused(tmp_path):
    with pytest.raises(UnusableSceneError, match="georeferencing"):
        cut(write_raster(tmp_path / "a.tif", constant(1500), resolution=1e-15))
