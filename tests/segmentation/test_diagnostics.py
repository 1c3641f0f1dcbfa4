from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from stream_cssl.evaluation.layers import find_layers, stitched_networks
from stream_cssl.evaluation.overlap import confusion_matrix, iou_by_class, share_predicted_as
from stream_cssl.evaluation.similarity import cka_by_layer
from stream_cssl.segmentation.protocol import VOID
from tests.learning.test_update import DEVICES
from tests.segmentation.test_training import segmenter

NETWORKS = [("erfnet", None), ("unet", "test_resnet"), ("deeplabv3", "test_resnet"), ("fpn", "test_vit")]


def test_scores_of_a_worked_confusion():
    truth, predicted = torch.tensor([[0, 0, 1, 1, 1, 1, 2, VOID], [0, 1, 1, 1, 0, 3, 0, 2]])
    confusion = confusion_matrix(lambda labels: torch.eye(4)[labels], [(predicted, truth)] * 2, 4)
    assert iou_by_class(confusion) == [25, 40, 0, None]
    assert share_predicted_as(confusion, slice(1, 4), slice(0, 1)) == (25 + 100) / 2


def test_erfnets_layers_are_numbered_as_in_the_paper():
    model = segmenter("erfnet", None)
    layers = find_layers(model, model.parts, torch.rand(1, 3, 32, 32))
    assert [layer.part for layer in layers] == ["encoder"] * 16 + ["decoder"] * 6


@pytest.mark.parametrize(("network", "backbone"), NETWORKS)
def test_stitching_ends_as_the_new_model_under_the_old_classifier(network, backbone):
    old, new, images = segmenter(network, backbone), segmenter(network, backbone, 3, seed=1), torch.rand(2, 3, 32, 32)
    for weights in new.parameters():
        weights.data += 0.01 * torch.randn_like(weights)
    before = old(images)
    *_, last = stitched_networks(old, new, find_layers(old, old.parts, images))
    new.classifier = old.classifier
    torch.testing.assert_close(last(images), new(images))
    assert old(images).equal(before)


@pytest.mark.parametrize("device", DEVICES)
def test_both_tools_find_the_one_layer_that_changed(device):
    old, images = segmenter("erfnet", None).to(device), torch.rand(8, 3, 32, 32, device=device)
    new, layers = deepcopy(old), find_layers(old, old.parts, images)
    nn.init.normal_(new.encoder[7].filters.weight)
    same = [torch.allclose(stitched(images), old(images)) for stitched in stitched_networks(old, new, layers)]
    assert same == [True] * 7 + [False] * 15
    similarity = cka_by_layer(old, new, layers, [images])
    assert similarity[:7] == pytest.approx([1] * 7)
    assert similarity[7] < 0.99


def linear_cka(first, second, batches):
    networks = [nn.Sequential(nn.Sequential(nn.Linear(*weights.T.shape))) for weights in (first, second)]
    for network, weights in zip(networks, (first, second), strict=True):
        network[0][0].weight.data = weights
    return cka_by_layer(*networks, find_layers(networks[0], ["0"], batches[0]), batches)[0]


@given(st.integers(0, 2**31))
def test_cka_ignores_rotation_scale_and_shift(seed):
    torch.manual_seed(seed)
    weights, rotation = torch.randn(6, 6), torch.linalg.qr(torch.randn(6, 6)).Q
    assert linear_cka(weights, 7 * rotation @ weights, torch.randn(3, 5, 6)) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("shared", [0, 16, 48])
def test_cka_from_small_batches_is_the_share_of_features_in_common(shared):
    torch.manual_seed(0)
    picks = torch.eye(128)
    found = linear_cka(picks[:64], picks[64 - shared : 128 - shared], torch.randn(100, 16, 128))
    assert found == pytest.approx(shared / 64, abs=0.03)
