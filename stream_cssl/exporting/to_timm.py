"""A folder that timm loads with `local-dir:`."""

import json
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import ResNet
from torch import Tensor, nn
from torch.nn import functional

from stream_cssl.errors import UserError
from stream_cssl.exporting.widening import RESNET_STAGES, widened
from stream_cssl.learning.backbones import fixes_input_size
from stream_cssl.learning.encoder import Encoder
from stream_cssl.registry.card import Card
from stream_cssl.registry.tensors import tensors_to_bytes

MODEL_FILE = "model.safetensors"
USAGE = """\
import timm, torch

model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
config = model.pretrained_cfg
mean, std = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
images = (torch.as_tensor(chips, dtype=torch.float32) - mean) / std
size = config["input_size"][1:]
images = torch.nn.functional.interpolate(images, size, mode="bilinear", antialias=images.shape[-1] > size[-1])
with torch.no_grad():
    embeddings = model(images).numpy()
"""
LIMIT = (
    "timm cannot express this encoder: with a readout, that takes a plain ResNet and an input size that is a multiple "
    "of 32. Export it with --format onnx, or train with `train.readout: false`"
)


def write(folder: Path, encoder: Encoder, card: Card) -> None:
    try:
        model, arguments = _as_one_model(encoder, card)
    except (RuntimeError, KeyError, ValueError, TypeError, IndexError, AttributeError):
        raise UserError(LIMIT) from None
    config = {
        "architecture": card.backbone,
        "num_classes": card.embedding_size,
        "model_args": {"in_chans": len(card.bands), **arguments},
        "pretrained_cfg": {
            "input_size": [len(card.bands), card.input_size, card.input_size],
            "interpolation": "bilinear",
            "crop_pct": 1.0,
            "mean": card.normalisation.mean,
            "std": card.normalisation.std,
            "num_classes": card.embedding_size,
            "first_conv": None,  # or timm would adapt it to the bands a second time
            "description": f"Embeds {', '.join(card.bands)} in the space {card.space}",
        },
        **card.model_dump(include={"version", "space", "bands", "units", "chip_size", "resolution"}),
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    (folder / MODEL_FILE).write_bytes(tensors_to_bytes(model.state_dict()))


def run(folder: Path, chips: Tensor, encoder: Encoder) -> Tensor:
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    embeddings: Tensor = model(encoder.resize(encoder.normalise(chips)))
    return embeddings


def _as_one_model(encoder: Encoder, card: Card) -> tuple[nn.Module, dict[str, Any]]:
    """The readout and the alignment together are its classifier."""
    weight, bias, readout = encoder.alignment.weight.double(), encoder.alignment.bias.double(), encoder.readout
    if readout:
        weight = weight @ readout.weight.double()
        bias = bias - functional.linear(readout.centre.double(), weight)
    model: Any
    if readout and readout.stage_numbers:
        if not isinstance(encoder.backbone, ResNet) or readout.stage_numbers != RESNET_STAGES:
            raise UserError(LIMIT)
        model, arguments, channels = widened(encoder.backbone, card)
        weight = weight[:, channels.argsort()]
    else:
        arguments = {"img_size": card.input_size} if fixes_input_size(card.backbone) else {}
        model = timm.create_model(card.backbone, in_chans=len(card.bands), num_classes=card.embedding_size, **arguments)
        model.load_state_dict(encoder.backbone.state_dict(), strict=False)
    classifier = model.get_classifier()
    with torch.no_grad():
        classifier.weight.copy_(weight.view(classifier.weight.shape))
        classifier.bias.copy_(bias)
    return model, arguments
