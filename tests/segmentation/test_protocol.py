import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stream_cssl.segmentation.examples import label_map
from stream_cssl.segmentation.protocol import SETTINGS, VOID, classes_by_step, is_kept, tile_windows
from stream_cssl.segmentation.views import central_windows, look_through, random_windows


@pytest.mark.parametrize(
    ("split", "sizes"),
    [(None, [15, 5]), ((19, 1), [19, 1]), ((15, 1), [15, 1, 1, 1, 1, 1]), ((10, 4), [10, 4, 4, 2]), ((5,), [5] * 4)],
)
def test_a_split_teaches_every_class_once(split, sizes):
    steps = classes_by_step(split, 20)
    assert [len(step) for step in steps] == sizes
    assert [label for step in steps for label in step] == list(range(1, 21))


@pytest.mark.parametrize(
    ("present", "settings"), [({2}, 3), ({1, 2}, 2), ({2, 3}, 1), ({1, 2, 3}, 1), ({1, 3}, 0), (set(), 0)]
)
def test_each_setting_bars_more_images_than_the_last(present, settings):
    assert [s for s in SETTINGS if is_kept(present, range(2, 3), s)] == list(SETTINGS[:settings])


def test_a_step_sees_only_its_own_labels():
    values = [0, 1, 2, 3, VOID]
    assert label_map(range(2, 3), void=0)[values].tolist() == [0, 0, 2, 0, 0]
    assert label_map(range(1, 3), void=VOID, unseen=VOID)[values].tolist() == [0, 1, 2, VOID, VOID]


@given(st.integers(1, 300), st.integers(1, 300), st.integers(16, 128))
def test_tiles_cover_an_image_once(height, width, side):
    covered = torch.zeros(height, width)
    for window in tile_windows(height, width, side):
        covered[window] += 1
        assert max(covered[window].shape) <= 1.5 * side + 1
    assert (covered == 1).all()


@given(st.integers(0, 2**31), st.floats(0.1, 10))
def test_a_view_stays_inside_its_image_and_distorts_it_little(seed, aspect):
    windows = random_windows(torch.full((16,), aspect), torch.Generator().manual_seed(seed))
    sides, centres = windows.diagonal(dim1=1, dim2=2).abs(), windows[:, :, 2]
    assert (sides + centres.abs() <= 1 + 1e-6).all()
    ratios = aspect * sides[:, 0] / sides[:, 1]
    assert ((ratios > 0.749) & (ratios < 1.334)).all()
    assert not 0.75 < aspect < 1.33 or (sides.prod(1) >= 0.4999).all()


@given(st.integers(0, 2**31))
def test_a_mask_moves_with_its_image(seed):
    generator = torch.Generator().manual_seed(seed)
    masks = torch.tensor([[0, 7], [20, VOID]]).repeat_interleave(32, 0).repeat_interleave(32, 1).expand(4, -1, -1)
    images, seen = look_through(random_windows(torch.ones(4), generator), masks[:, None].float(), masks, 48)
    assert set(seen.unique().tolist()) <= {0, 7, 20, VOID}
    assert ((images[:, 0] - seen).abs() < 0.01).float().mean() > 0.9


def test_the_scored_view_is_the_central_square():
    columns = torch.arange(8).expand(1, 8, 8)
    assert look_through(central_windows(torch.tensor([2.0])), columns[None].float(), columns, 4)[1][0, 0].tolist() == [
        2,
        3,
        4,
        5,
    ]
