"""Any timm model as a backbone, on any number of bands."""

from collections.abc import Mapping, Sequence
from typing import Any

import timm
import torch
from torch import Tensor, nn

_COLOURS = ("red", "green", "blue")


def random_backbone(name: str, bands: int, input_size: int, **options: Any) -> nn.Module:
    return _create(name, bands, input_size, **options)


def fixes_input_size(name: str) -> bool:
    config = timm.get_pretrained_cfg(name)
    return bool(config and config.fixed_input_size)


def pretrained_backbone(
    name: str, bands: Sequence[str], input_size: int, weights: Mapping[str, Tensor] | None = None
) -> nn.Module:
    """Load timm's weights for `name`, or the given ones. `bands` are common names, such as red or nir."""
    config = timm.get_pretrained_cfg(name)
    first_conv = config.first_conv if config else None
    stems = [f"{layer}.weight" for layer in ([first_conv] if isinstance(first_conv, str) else first_conv or ())]
    backbone = random_backbone(name, len(bands), input_size)
    overlay: dict[str, Any] = {}
    if weights is not None:
        # timm drops the classifier by loading loosely, which would also hide weights that are not there.
        missing = [key for key in backbone.state_dict() if key not in weights and "num_batches_tracked" not in key]
        if missing:
            raise ValueError(f"they lack {len(missing)} of {name}'s tensors, such as {missing[0]}")
        overlay = {"state_dict": dict(weights), "custom_load": False}
        if len(bands) != 3 and stems and weights[stems[0]].shape == backbone.state_dict()[stems[0]].shape:
            overlay["first_conv"] = None  # already made for this many bands
            return _create(name, len(bands), input_size, pretrained=True, pretrained_cfg_overlay=overlay)

    state = _create(name, 3, input_size, pretrained=True, pretrained_cfg_overlay=overlay).state_dict()
    if not stems or any(state[stem].ndim != 4 or state[stem].shape[1] != 3 for stem in stems):
        return _create(name, len(bands), input_size, pretrained=True, pretrained_cfg_overlay=overlay)
    for stem in stems:
        state[stem] = torch.einsum("ochw,cb->obhw", state[stem], colour_mix(bands))
    backbone.load_state_dict(state)
    return backbone


def colour_mix(bands: Sequence[str]) -> Tensor:
    """(3, bands): what each band contributes to red, green and blue.

    A colour's filters go to the band of that name, and further bands start at zero, so the widened model computes what
    the RGB model did. A colour without a band is fed the mean of the bands that have no colour.
    """
    spare = [at for at, band in enumerate(bands) if band not in _COLOURS] or list(range(len(bands)))
    mix = torch.zeros(3, len(bands))
    for row, colour in enumerate(_COLOURS):
        sources = [bands.index(colour)] if colour in bands else spare
        mix[row, sources] = 1 / len(sources)
    return mix


def _create(name: str, bands: int, input_size: int, **options: Any) -> nn.Module:
    if fixes_input_size(name):
        options["img_size"] = input_size
    return timm.create_model(name, in_chans=bands, num_classes=0, **options)
