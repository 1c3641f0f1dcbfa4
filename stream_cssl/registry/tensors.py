from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor

from stream_cssl.state.durable import read_checked


def tensors_to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    # Copied, because safetensors refuses channels-last tensors and the tied weights of some backbones.
    return safetensors.torch.save({name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()})


def read_tensors(path: Path, checksum: str) -> dict[str, Tensor]:
    return safetensors.torch.load(read_checked(path, checksum))
