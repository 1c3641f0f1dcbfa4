import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from stream_cssl.learning import winograd
from stream_cssl.learning.backbones import random_backbone
from stream_cssl.learning.folding import folded
from stream_cssl.learning.readout import pooled_stages


@given(st.integers(1, winograd.LARGEST_SIDE), st.integers(1, 5), st.integers(1, 6), st.integers(1, 6))
def test_winograd_is_a_convolution(side, batch, inputs, outputs):
    torch.manual_seed(side)
    maps, weight = torch.randn(batch, inputs, side, side), torch.randn(outputs, inputs, 3, 3)
    transforms = winograd.transforms_for(side)
    found = transforms.convolve(maps, transforms.kernel(weight))
    torch.testing.assert_close(found, functional.conv2d(maps, weight, padding=1), atol=2e-4, rtol=0)


@pytest.mark.parametrize(("name", "side"), [("resnet18", 40), ("test_resnet", 32), ("seresnext26d_32x4d", 32)])
def test_the_twin_gives_the_same_stages_and_gradients_and_follows_the_weights(name, side):
    torch.manual_seed(0)
    backbone, images = random_backbone(name, 4, side).eval(), torch.randn(13, 4, side, side)
    twin = folded(backbone)
    assert twin is not backbone
    twin(images)
    with torch.no_grad():
        for tensor in backbone.state_dict().values():
            if tensor.ndim == 1:
                tensor += 0.2 * torch.rand_like(tensor)
    results = []
    for network in (backbone, twin):
        stages = torch.cat(pooled_stages(network, images, [1, 2, 3]), 1)
        gradients = torch.autograd.grad(stages.square().sum(), list(backbone.parameters()))
        results.append((stages.detach(), torch.cat([gradient.flatten() for gradient in gradients])))
    for (plain, fast), tolerance in zip(zip(*results, strict=True), (1e-5, 1e-3), strict=True):
        assert (fast - plain).norm() < tolerance * plain.norm()


def test_batch_norm_that_trains_is_left_alone():
    backbone = random_backbone("test_resnet", 3, 32).train()
    assert folded(backbone) is backbone
