import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_cssl_connectors.area import Area
from stream_cssl_connectors.geojson import read_area


def ring(west, south, east, north):
    return [[west, south], [east, south], [east, north], [west, north], [west, south]]


def polygon(*rings):
    return {"type": "Polygon", "coordinates": list(rings)}


def inside(area, *points):
    return area.contains(*np.array(points, float).T).tolist()


@pytest.mark.parametrize(
    "geometry",
    [
        polygon(ring(179, -18, -179, -16)),
        polygon(ring(179, -18, 181, -16)),
        polygon(ring(179, -18, -179, -16)[:-1][::-1]),
        {"type": "MultiPolygon", "coordinates": [[ring(179, -18, 180, -16)], [ring(-180, -18, -179, -16)]]},
    ],
)
def test_every_way_to_write_an_area_across_the_antimeridian(geometry):
    area = read_area({"type": "FeatureCollection", "features": [{"type": "Feature", "geometry": geometry}]})
    assert area.bbox == (179, -18, -179, -16)
    assert inside(area, (179.5, -17), (-179.5, -17), (0, -17), (179.5, 0)) == [True, True, False, False]


def test_the_whole_world_and_a_hole(tmp_path):
    (tmp_path / "a.geojson").write_text(json.dumps(polygon(ring(-180, -90, 180, 90), ring(0, 0, 9, 9))), "utf-8-sig")
    area = read_area(tmp_path / "a.geojson")
    assert (area.bbox, inside(area, (5, 5), (-5, 5))) == ((-180, -90, 180, 90), [False, True])
    assert [area.meets(Area(box)) for box in ((1, 1, 2, 2), (8, 8, 10, 10))] == [False, True]


@given(st.integers(-179, 179), st.integers(1, 89), st.integers(-1800, 1799))
def test_a_polygon_and_its_box_agree(west, width, tenths):
    east = (west + width + 180) % 360 - 180
    if east != -180:
        box, point = (west, -10, east, 10), (tenths / 10 + 0.05, 0)
        area = read_area(polygon(ring(*box)))
        assert (area.bbox, inside(area, point)) == (box, inside(Area(box), point))


@pytest.mark.parametrize(
    ("geometry", "message"),
    [
        (polygon(ring(500_000, 5e6, 510_000, 5.1e6)), "EPSG:4326"),
        (polygon(ring(120, 0, -120, 10)), "either way round"),
        ({"type": "Point", "coordinates": [1, 2]}, "polygons only"),
        ({"type": "FeatureCollection", "features": []}, "no polygon"),
        (polygon([1, 2]), "not a GeoJSON"),
    ],
)
def test_refusals(geometry, message):
    with pytest.raises(ValueError, match=message):
        read_area(geometry)
