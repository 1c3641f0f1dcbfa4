"""Items as the providers publish them. They are resolved, and never fetched."""

import json
from pathlib import Path

import pytest

from stream_cssl.config.loading import load_config
from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.stac.listing import acquisition_time, announce, is_wanted
from stream_cssl_connectors.stac.settings import StacSettings
from tests.connectors.test_stac_items import BASE, describe, item

PAYING = {"s3": {"requester_pays": True}}
COPERNICUS = {"s3": {"endpoint": "http://127.0.0.1:1"}}
BANDS = ["red", "nir08", "swir16"]
SENTINEL_2_FILES = ["B04", "B8A", "B11"]
LANDSAT_8_FILES = ["SR_B4", "SR_B5", "SR_B6"]


@pytest.fixture
def published(real_data):
    def items(pattern):
        documents = [json.loads(path.read_text()) for path in sorted((real_data / "stac").glob(pattern))]
        found = [item for d in documents for item in (d if isinstance(d, list) else d.get("features", [d]))]
        assert found
        return found

    return items


@pytest.mark.parametrize(
    ("pattern", "settings", "files", "stored", "mask", "start"),
    [
        ("earth-search/sentinel-2-c1-l2a.json", {}, SENTINEL_2_FILES, 1500, "SCL.tif", "https"),
        ("earth-search/sentinel-2-l2a.json", {}, SENTINEL_2_FILES, 500, "SCL.tif", "https"),
        ("earth-search/sentinel-2-l1c.json", PAYING, SENTINEL_2_FILES, 1500, None, "s3"),
        ("earth-search/landsat-c2-l2.json", PAYING, LANDSAT_8_FILES, 0.25 / 2.75e-5, "QA_PIXEL", "s3"),
        ("antimeridian/*.json", PAYING, ["R10m/B04", "R20m/B8A", "R20m/B11"], 1500, "R20m/SCL", "s3"),
        ("planetary-computer/sentinel-2-l2a.json", {}, SENTINEL_2_FILES, 500, "SCL", "https"),
        ("planetary-computer/landsat-c2-l2.json", {}, LANDSAT_8_FILES, 0.25 / 2.75e-5, "QA_PIXEL", "https"),
        ("copernicus/*.json", COPERNICUS, ["B04_10m", "B8A_20m", "B11_20m"], 1500, "SCL_20m", "s3://eodata/"),
        ("usgs/LC08*.json", PAYING, LANDSAT_8_FILES, 0.25 / 2.75e-5, "QA_PIXEL", "s3://usgs-landsat/collection02/"),
        ("usgs/L[ET]0*.json", PAYING, ["SR_B3", "SR_B4", "SR_B5"], 0.25 / 2.75e-5, "QA_PIXEL", "s3://usgs-landsat/c"),
        ("nasa-cmr/HLSL30.json", {}, ["B04", "B05", "B06"], 500, "Fmask", "https"),
    ],
)
def test_every_optical_item_resolves(published, pattern, settings, files, stored, mask, start):
    for document in published(pattern):
        scene = describe(document, BANDS, **settings)
        for band, file in zip(scene.bands, files, strict=True):
            assert file in band.href and band.href.startswith(start)
            assert stored * band.scaling.scale + band.scaling.offset == pytest.approx(0.05)
            assert (band.unit, band.nodata, band.index) == ("reflectance", -9999 if mask == "Fmask" else 0, 1)
        assert mask in scene.mask.href if mask else scene.mask is None
        if settings:
            with pytest.raises(UnusableSceneError, match=f"`s3.{next(iter(settings['s3']))}"):
                describe(document, BANDS)


def test_naip_and_terrain_corrected_radar(published):
    for document in published("planetary-computer/naip.json"):
        assert [band.index for band in describe(document, ["nir", "red", "blue"]).bands] == [4, 1, 3]
    for document in published("planetary-computer/sentinel-1-rtc.json"):
        vv, vh = describe(document, ["vv", "vh"]).bands
        assert ("-vv." in vv.href, "-vh." in vh.href, vv.scaling, vv.nodata) == (True, True, None, -32768)


@pytest.mark.parametrize(
    ("pattern", "reason"), [("*/sentinel-1-grd.json", "use an RTC"), ("*/io-lulc*.json", "no band red; it has: data")]
)
def test_what_cannot_be_used_is_refused_with_its_reason(published, pattern, reason):
    for document in published(pattern):
        with pytest.raises(UnusableSceneError, match=reason):
            describe(document)


def test_items_that_claim_most_of_the_globe_are_left_to_the_chips(published):
    for document in published("antimeridian/*.json"):
        for bbox, wanted in (([179.95, 55, -179.997, 68], True), ([179.95, 0, -179.997, 10], False)):
            assert (
                is_wanted(document, acquisition_time(document), StacSettings(type="stac", url=BASE, bbox=bbox))
                == wanted
            )


@pytest.mark.parametrize(("product", "narrow_nir"), [("S30", "B8A"), ("L30", "B05")])
@pytest.mark.parametrize("platform", [None, "sentinel-2a", "landsat-8"])
def test_hls_is_known_by_its_files(product, narrow_nir, platform):
    assets = {key: {"href": f"HLS.{product}.T01GEL.v2.0.{key}.tif"} for key in ("B05", "B08", "B8A", "Fmask")}
    (band,) = describe(item(assets, platform=platform), ["nir08"]).bands
    assert (band.asset, band.scaling.scale, band.scaling.offset, band.nodata) == (narrow_nir, 1e-4, 0, -9999)


@pytest.mark.parametrize(("baseline", "offset"), [("04.00", -0.1), ("N0509", -0.1), (5.1, -0.1), ("0301", 0), (2, 0)])
def test_baseline_spellings(baseline, offset):
    assert describe(item({"B04": {}}, **{"s2:processing_baseline": baseline})).bands[0].scaling.offset == offset


@pytest.mark.parametrize(("platform", "key"), [("Sentinel-2D", "B8A"), ("LANDSAT_10", "B05")])
def test_new_platforms(platform, key):
    assert describe(item({"B05": {}, "B8A": {}}, platform=platform), ["nir08"]).bands[0].asset == key


def test_signatures_that_can_be_renewed_stay_out_of_the_ledger(published):
    document = published("planetary-computer/sentinel-2-l2a.json")[0]
    document["assets"]["B04"]["href"] += "?se=2020&sig=hunter2"
    assert b"hunter2" not in announce(document, BASE, StacSettings(type="stac", url=BASE)).payload


@pytest.mark.parametrize(
    ("config", "pattern"),
    [
        ("earth-search", "earth-search/sentinel-2-c1-l2a.json"),
        ("planetary-computer", "planetary-computer/sentinel-2-l2a.json"),
        ("copernicus", "copernicus/*.json"),
        ("usgs-landsat", "usgs/*.json"),
        ("nasa-hls", "nasa-cmr/*.json"),
        ("sentinel-1-rtc", "planetary-computer/sentinel-1-rtc.json"),
        ("naip", "planetary-computer/naip.json"),
    ],
)
def test_the_shipped_configs_fit_their_providers_items(published, config, pattern):
    config = load_config(Path(__file__).parents[2] / "configs" / f"{config}.yaml")
    (source,) = config.sources
    source = source.model_copy(update={"s3": source.s3.model_copy(update={"requester_pays": "usgs" in source.label})})
    for document in published(pattern):
        scene = source.describe(announce(document, source.url, source).payload, config.chips.bands, None)
        assert len({(band.href, band.index) for band in scene.bands}) == len(config.chips.bands)
        assert bool(source.signer_for(scene.bands[0].href)) == pattern.startswith("planetary")
