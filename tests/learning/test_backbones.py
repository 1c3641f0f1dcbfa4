import pytest
import timm
import torch

from stream_cssl.learning.backbones import colour_mix, pretrained_backbone


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_convnext"])
@pytest.mark.parametrize("bands", [["blue", "green", "red"], ["nir", "blue", "swir16", "red", "green"]])
def test_rgb_weights_compute_the_same_on_more_or_reordered_bands(name, bands):
    weights = timm.create_model(name).state_dict()
    rgb = pretrained_backbone(name, ["red", "green", "blue"], 32, weights).eval()
    widened = pretrained_backbone(name, bands, 32, weights).eval()
    images = torch.randn(2, len(bands), 32, 32)
    colours = images[:, [bands.index(colour) for colour in ("red", "green", "blue")]]
    torch.testing.assert_close(widened(images), rgb(colours), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("bands", [["vv"], ["vv", "vh"], ["nir", "red", "green"], ["red"]])
def test_every_colour_filter_is_fed_when_colours_are_missing(bands):
    torch.testing.assert_close(colour_mix(bands).sum(1), torch.ones(3))


def test_weights_made_for_these_bands_load_unchanged():
    weights = timm.create_model("test_resnet", in_chans=4).state_dict()
    loaded = pretrained_backbone("test_resnet", ["blue", "green", "red", "nir"], 32, weights).state_dict()
    torch.testing.assert_close(loaded, {key: weights[key] for key in loaded})


def test_weights_that_do_not_fit_are_refused():
    weights = timm.create_model("test_resnet").state_dict()
    del weights["bn1.weight"]
    with pytest.raises(ValueError, match=r"bn1\.weight"):
        pretrained_backbone("test_resnet", ["red", "green", "blue"], 32, weights)
