"""A segmenter's folder, which can be copied anywhere."""

import json
from dataclasses import asdict
from os import PathLike
from pathlib import Path

import torch
from pydantic import TypeAdapter

from stream_cssl.errors import DamagedDataError, UserError
from stream_cssl.registry.card import MODEL_FILE
from stream_cssl.registry.tensors import read_tensors, tensors_to_bytes
from stream_cssl.segmentation.network import Blueprint, Segmenter
from stream_cssl.state.durable import checksum

_BLUEPRINT_FILE, _FORMAT = "segmenter.json", 1


def segmenter_files(model: Segmenter) -> dict[str, bytes]:
    weights = tensors_to_bytes(model.state_dict())
    fields = {"format": _FORMAT, **asdict(model.blueprint), "checksum": checksum(weights)}
    return {MODEL_FILE: weights, _BLUEPRINT_FILE: json.dumps(fields, indent=2).encode() + b"\n"}


def load_segmenter(path: str | PathLike[str]) -> Segmenter:
    """Load a model that `replay-benchmark voc` wrote, such as out/models/mib-seed0."""
    folder = Path(path).expanduser()
    if not (folder / _BLUEPRINT_FILE).is_file():
        raise UserError(f"{folder} holds no {_BLUEPRINT_FILE}; pass a model's folder, such as out/models/mib-seed0")
    try:
        fields = json.loads((folder / _BLUEPRINT_FILE).read_bytes())
        if fields["format"] > _FORMAT:
            raise UserError(f"{folder} was written by a newer release; upgrade stream-cssl")
        blueprint, expected = TypeAdapter(Blueprint).validate_python(fields), fields["checksum"]
    except (ValueError, KeyError, TypeError):
        raise DamagedDataError(f"{folder / _BLUEPRINT_FILE} is damaged; restore it from a backup") from None
    with torch.random.fork_rng(devices=[]):
        model = Segmenter(blueprint, len(blueprint.classes))
    model.load_state_dict(read_tensors(folder / MODEL_FILE, expected))
    return model.requires_grad_(False)
