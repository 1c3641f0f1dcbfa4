import pytest
import torch
from torch import nn

from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.recipe import Recipe
from stream_cssl.learning.views import make_views


def transparent_encoder(bands, size):
    return Encoder(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), [0.1] * bands, [0.5] * bands, size)


@pytest.mark.parametrize("input_size", [8, 16, 40])
def test_unaugmented_views_are_the_served_input_in_all_eight_orientations(input_size):
    torch.manual_seed(0)
    encoder, chip = transparent_encoder(5, input_size), torch.rand(1, 5, 16, 16)
    served = encoder.resize(encoder.normalise(chip))[0]
    orientations = torch.stack([image.rot90(turns, (1, 2)) for image in (served, served.flip(2)) for turns in range(4)])
    views = make_views(chip.repeat(100, 1, 1, 1), encoder, Recipe(min_crop_area=1, jitter=0))
    distance, nearest = (views[:, None] - orientations).abs().amax((2, 3, 4)).min(1)
    assert distance.max() < 1e-4
    assert set(nearest.tolist()) == set(range(8))


def test_crops_cover_the_configured_areas_and_stay_inside():
    torch.manual_seed(0)
    ramp = (torch.arange(64) + 0.5) / 64
    chips = torch.stack(torch.meshgrid(ramp, ramp, indexing="ij")).repeat(500, 1, 1, 1)
    views = make_views(chips, transparent_encoder(2, 64), Recipe(min_crop_area=0.4, jitter=0)) * 0.5 + 0.1
    sides = (views.amax((2, 3)) - views.amin((2, 3))) * 64 / 63
    area, aspect = sides.prod(1), sides[:, 0] / sides[:, 1]
    assert 0.39 < area.min() < 0.42
    assert 0.97 < area.max() < 1.001
    assert 0.74 < aspect.min() < 0.8


def test_jitter_is_mild_and_differs_between_chips():
    torch.manual_seed(0)
    gain = (make_views(torch.full((200, 3, 8, 8), 0.2), transparent_encoder(3, 8), Recipe()) * 0.5 + 0.1) / 0.2
    assert 0.87 < gain.min() < 0.92
    assert 1.08 < gain.max() < 1.13
