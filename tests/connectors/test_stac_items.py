import pytest

from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.stac.listing import announce
from stream_cssl_connectors.stac.settings import StacSettings

BASE = "http://127.0.0.1/items/a.json"
DECLARED = {"raster:bands": [{"scale": 1e-4, "offset": -0.1}]}


def item(assets, **properties):
    assets = {key: {"href": f"{key}.tif"} | fields for key, fields in assets.items()}
    properties = {"datetime": "2026-01-01T10:00:00Z", "platform": "Sentinel-2C"} | properties
    return {"id": "a", "properties": properties, "assets": assets}


def describe(document, bands=("red",), base=BASE, **settings):
    """With no access to any file, so that a provider's item can only be resolved, never fetched."""
    source = StacSettings(type="stac", url=BASE, **settings)
    return source.describe(announce(document, base, source).payload, bands, None)


@pytest.mark.parametrize(
    ("asset", "properties", "settings", "stored", "reflectance"),
    [
        (DECLARED, {}, {}, 1500, 0.05),
        (DECLARED, {"earthsearch:boa_offset_applied": True}, {}, 500, 0.05),
        (DECLARED, {"earthsearch:boa_offset_applied": False}, {}, 1500, 0.05),
        (DECLARED | {"href": "B04.jp2"}, {"earthsearch:boa_offset_applied": True}, {}, 1500, 0.05),
        ({}, {"s2:processing_baseline": "04.00", "datetime": "2019-01-01"}, {}, 1500, 0.05),
        ({}, {"s2:processing_baseline": "02.12"}, {}, 500, 0.05),
        ({"raster:scale": 1e-4, "raster:offset": -0.1}, {}, {}, 1500, 0.05),
        ({"bands": [{"raster:scale": 1e-4, "raster:offset": -0.1}]}, {}, {}, 1500, 0.05),
        ({"raster:bands": [{"scale": 1, "offset": 0}]}, {"s2:processing_baseline": "05.09"}, {}, 1500, 0.05),
        ({"href": "LC08_20200908_02_T1_SR_B4.TIF"}, {"platform": "LANDSAT_8"}, {}, 10000, 0.075),
        (DECLARED, {"earthsearch:boa_offset_applied": True}, {"scale": 1e-3}, 50, 0.05),
        (DECLARED, {}, {"offset": 0}, 500, 0.05),
    ],
)
def test_scaling(asset, properties, settings, stored, reflectance):
    scaling = describe(item({"red": asset}, **properties), **settings).bands[0].scaling
    assert stored * scaling.scale + scaling.offset == pytest.approx(reflectance)
    assert scaling.verify_offset == (properties.get("earthsearch:boa_offset_applied") is False)


def test_a_sensors_nodata_holds_under_the_users_scale():
    assert describe(item({"red": {}}), scale=1e-4).bands[0].nodata == 0


@pytest.mark.parametrize("name", ["red", "b4", "b04"])
@pytest.mark.parametrize(
    ("assets", "expected"),
    [
        ({"red-jp2": {"type": "image/jp2"}, "red": {}}, "red"),
        ({"B04_60m": {}, "B04_10m": {}, "B04_20m": {}}, "B04_10m"),
        ({"visual": {"eo:bands": [{"common_name": "red"}, {"common_name": "green"}]}, "B04": {}}, "B04"),
        ({"data": {"bands": [{"eo:common_name": "red"}]}}, "data"),
    ],
)
def test_the_best_asset_is_chosen(name, assets, expected):
    assert describe(item(assets), [name]).bands[0].href == f"http://127.0.0.1/items/{expected}.tif"


def test_bands_are_found_inside_one_file():
    document = item({"image": {"eo:bands": [{"name": name} for name in ("Red", "Green", "Blue", "NIR")]}})
    assert [band.index for band in describe(document, ["nir", "red"]).bands] == [4, 1]
    assert describe(item({"image": {}}), assets={"red": {"asset": "image", "band": 3}}).bands[0].index == 3


def test_a_missing_band_lists_those_present():
    with pytest.raises(UnusableSceneError, match="no band swir16; it has: red, nir"):
        describe(item({"B04": {}, "B08": {}}), ["swir16"])


@pytest.mark.parametrize(
    "href", ["file:///data/a.tif", "FILE:/data/a.tif", "ftp://127.0.0.1/a.tif", "zip://a.zip!a.tif"]
)
def test_a_remote_feed_names_no_local_file(href):
    with pytest.raises(UnusableSceneError, match="asset red"):
        describe(item({"red": {"href": href}}))


@pytest.mark.parametrize("href", ["/data/a.tif", "/vsizip/a.zip/a.tif", "../../../../data/a.tif"])
def test_a_remote_feeds_paths_stay_on_its_server(href):
    assert describe(item({"red": {"href": href}})).bands[0].href.startswith("http://127.0.0.1/")


def test_a_period_stands_in_for_a_null_datetime():
    document = item({"red": {}}, datetime=None, start_datetime="2024-04-19 04:59:04.220006+00:00")
    assert describe(document).acquired.isoformat() == "2024-04-19T04:59:04.220006+00:00"


@pytest.mark.parametrize(
    "document",
    [
        [],
        {"id": "a"},
        item({"red": {}}, datetime="01/02/2024"),
        item({}),
        item({}) | {"assets": ["red"]},
        item({"red": {"raster:bands": [{"scale": "much"}]}}),
        item({"red": {"raster:bands": [{"scale": float("nan")}]}}),
    ],
)
def test_malformed_items_are_refused(document):
    with pytest.raises(UnusableSceneError):
        describe(document)
