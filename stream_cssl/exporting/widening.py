"""A ResNet whose pooled output also holds the means of its earlier stages.

timm has no model with a readout of several stages. But spare channels can carry a stage down the shortcuts, halved by
a 2 x 2 mean at each, which keeps its overall mean. They are never negative, so ReLU leaves them alone.
"""

from typing import Any

import timm
import torch
from torch import Tensor, nn

from stream_cssl.registry.card import Card

RESNET_STAGES = [1, 2, 3]


@torch.no_grad()
def widened(backbone: Any, card: Card) -> tuple[nn.Module, dict[str, Any], Tensor]:
    """The network, its arguments for timm, and which of its pooled channels each of the readout's inputs is."""
    widths = [stage["num_chs"] for stage in backbone.feature_info[1:]]
    totals = torch.tensor(widths).cumsum(0).tolist()
    expansion = backbone.get_submodule("layer1.0").expansion
    arguments: dict[str, Any] = {"channels": [total // expansion for total in totals], "down_kernel_size": 3}
    wide: Any = timm.create_model(card.backbone, in_chans=len(card.bands), num_classes=card.embedding_size, **arguments)
    state = wide.state_dict()
    for name, tensor in state.items():
        tensor.fill_(name.endswith("running_var"))
    for name, tensor in backbone.state_dict().items():
        # A 1 x 1 shortcut becomes the centre of a 3 x 3 one.
        starts = [0, 0, *[(state[name].shape[-1] - tensor.shape[-1]) // 2] * 2] if tensor.ndim == 4 else [0]
        state[name][tuple(slice(at, at + size) for at, size in zip(starts, tensor.shape, strict=False))] = tensor
    for layer, own, carried in zip((2, 3, 4), widths[1:], totals, strict=False):
        convolution, norm = wide.get_submodule(f"layer{layer}.0.downsample").children()
        convolution.weight[own + torch.arange(carried), torch.arange(carried), 1:, 1:] = 1 / 4
        norm.weight[own:] = (1 + norm.eps) ** 0.5
    newest_first = torch.arange(totals[-1]).split(widths[::-1])
    return wide, arguments, torch.cat(newest_first[::-1])
