import pytest
import torch
from torch import nn
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as reference

from stream_cssl.learning import barlow_views as views
from stream_cssl.learning.encoder import Encoder
from tests.learning.test_update import DEVICES

MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def encoder(mean, std, size=16):
    return Encoder(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), mean.tolist(), std.tolist(), size)


@pytest.mark.parametrize("effect", ["brightness", "contrast", "saturation", "hue"])
def test_each_colour_effect_matches_torchvision(effect):
    torch.manual_seed(0)
    images, changes = torch.rand(9, 3, 8, 8), torch.linspace(-0.4, 0.4, 9)
    images[:, :, 0, 0] = 0.5  # grey has no hue
    adjust = getattr(reference, f"adjust_{effect}")
    expected = [adjust(i, change.item() + (effect != "hue")) for i, change in zip(images, changes, strict=True)]
    ours = getattr(views, effect)(images, changes.view(-1, 1, 1, 1))
    torch.testing.assert_close(ours, torch.stack(expected), atol=2e-4, rtol=0)


@pytest.mark.parametrize("sigma", [0.1, 0.7, 2.0])
def test_blur_matches_torchvision_away_from_the_edge(sigma):
    torch.manual_seed(0)
    image = torch.rand(1, 3, 40, 40)
    difference = views.blur(image, torch.full((1, 1, 1, 1), sigma)) - reference.gaussian_blur(image, 23, sigma)
    assert difference[..., 11:-11, 11:-11].abs().max() < 1e-4


def test_crops_are_distributed_as_torchvisions():
    torch.manual_seed(0)
    ramp = (torch.arange(64) + 0.5) / 64
    crops = views.crop_and_flip(torch.stack(torch.meshgrid(ramp, ramp, indexing="ij")).repeat(2000, 1, 1, 1), 8)
    height, width = ((crops[:, :, -1, -1] - crops[:, :, 0, 0]) * 8 / 7).T
    boxes = [v2.RandomResizedCrop.get_params(torch.empty(1, 256, 256), (0.08, 1), (3 / 4, 4 / 3)) for _ in range(2000)]
    theirs, quantiles = torch.tensor(boxes)[:, 2:].prod(1) / 256**2, torch.linspace(0, 1, 6)
    torch.testing.assert_close(
        (height * width.abs()).quantile(quantiles), theirs.quantile(quantiles), atol=0.04, rtol=0
    )
    assert (height > 0).all()
    assert (width < 0).float().mean() == pytest.approx(0.5, abs=0.04)


def test_a_fifth_is_grey_and_only_second_views_are_solarised():
    torch.manual_seed(0)
    pale = torch.tensor([1.0, 0.95, 0.9]).view(1, 3, 1, 1).repeat(1000, 1, 16, 16)
    first, second = (views.barlow_views(pale, encoder(MEAN, STD))[:, :, 8, 8] * STD + MEAN).chunk(2)
    unjittered = (first - pale[:, :, 0, 0]).abs().amax(1) < 1e-4
    assert unjittered.float().mean() == pytest.approx(0.2 * 0.8, abs=0.04)
    dimmed = first[first.amax(1) < 0.99]
    assert (dimmed.std(1) < 1e-5).float().mean() == pytest.approx(0.25, abs=0.08)
    assert first.min() > 0.5
    assert (second.amax(1) < 0.5).float().mean() == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("bands", [1, 3, 13])
def test_views_do_not_depend_on_the_units(device, bands):
    chips, results = torch.rand(4, bands, 40, 40, generator=torch.Generator().manual_seed(0)).to(device), []
    for scale in (1, 3000):
        torch.manual_seed(0)
        scaled = encoder(torch.full((bands,), 0.5 * scale), torch.full((bands,), 0.2 * scale)).to(device)
        results.append(views.barlow_views(chips * scale, scaled))
    assert results[0].shape == (8, bands, 16, 16)
    torch.testing.assert_close(*results, atol=1e-2, rtol=0)
