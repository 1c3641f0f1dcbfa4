from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from rasterio.crs import CRS
from rasterio.transform import from_origin

from stream_cssl_connectors.area import Area
from stream_cssl_connectors.grid import Grid, held_out
from stream_cssl_connectors.sampling import blocks_in_seeded_order

UTM = CRS.from_epsg(32633)


def file(west, north, width, height, crs=UTM):
    return SimpleNamespace(crs=crs, transform=from_origin(west, north, 10, 10), width=width, height=height)


@given(st.integers(-9000, 9000), st.integers(-9000, 9000), st.integers(1, 200), st.integers(1, 200))
def test_cells_are_exactly_the_anchored_squares_inside_a_file(west, north, width, height):
    grid = Grid(UTM, 10, 16)
    found = {tuple(bounds) for bounds in grid.bounds(grid.cells_over(file(10 * west, 10 * north, width, height), 1))}
    xs = [x for x in range(west, west + width - 15) if x % 16 == 0]
    ys = [y for y in range(north - height, north - 15) if y % 16 == 0]
    assert found == {(10 * x, 10 * y, 10 * x + 160, 10 * y + 160) for x in xs for y in ys}


def test_an_area_across_the_antimeridian_is_narrow():
    zone_60 = CRS.from_epsg(32760)
    grid = Grid(zone_60, 10, 1000)
    cells = grid.cells_over(file(600_000, 8_120_000, 40_000, 1000, zone_60), 1)
    # Two degrees at 17° south are 213 km.
    assert len(grid.centred_in(Area((179, -18, -179, -16)), cells)) in (21, 22)
    assert len(grid.centred_in(Area((-179, -18, 179, -16)), cells)) in (18, 19)


@given(st.integers(-999, 999), st.integers(-999, 999))
def test_a_tenth_of_any_area_is_held_out(column, row):
    cells = np.stack(np.mgrid[column : column + 20, row : row + 20], -1).reshape(-1, 2)
    assert held_out(cells).sum() == 40


@given(st.integers(1, 60), st.sampled_from([16, 50, 64, 1024]), st.floats(-99, 99), st.sampled_from([None, 5, 900]))
def test_blocks_hold_every_cell_once(across, size, corner, limit):
    cells = np.stack(np.mgrid[:across, :across], -1).reshape(-1, 2)
    blocks = list(blocks_in_seeded_order(cells, size, (corner, corner), limit, "seed"))
    assert sorted(np.concatenate(blocks).tolist()) == cells.tolist()


def test_the_seed_alone_decides_the_order():
    cells = np.stack(np.mgrid[:170, :170], -1).reshape(-1, 2)
    first, again, other = (np.concatenate(list(blocks_in_seeded_order(cells, 64, (0, 0), 1024, s))) for s in "aab")
    assert (first == again).all()
    assert (first[:1024] != other[:1024]).any()
