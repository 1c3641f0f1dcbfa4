"""Choosing the device, and what is fast on it."""

import os
from typing import TypeVar

import torch
from torch import Tensor, nn

from stream_cssl.errors import UserError
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.recipe import Precision, Recipe

Network = TypeVar("Network", bound=nn.Module)

# Compiling costs about a minute, which a short task never earns back.
_STEPS_WORTH_COMPILING = 1000
_RESIDENT_SHARE_OF_FREE_MEMORY = 0.25
_ACTIVATIONS_SHARE_OF_MEMORY = 0.6


def choose_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if name == "cuda":
        raise UserError("`device` is cuda, but PyTorch sees no GPU; check the driver, or set `device: auto`")
    return torch.device("cpu")


def limit_gpu_memory(device: torch.device, share: float) -> None:
    """So that embedding never takes what training needs."""
    if device.type == "cuda":
        torch.cuda.set_per_process_memory_fraction(share, device)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def place(module: Network, device: torch.device) -> Network:
    """Convolutions are fastest with channels last, on both kinds of device."""
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return module


def uses_bf16(precision: Precision, device: torch.device) -> bool:
    """Emulated bf16 is many times slower than fp32, so `auto` asks for native support."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available())


def uses_compile(recipe: Recipe, device: torch.device, steps: int) -> bool:
    if recipe.compile == "auto":
        return device.type == "cuda" and steps >= _STEPS_WORTH_COMPILING
    return recipe.compile


def uses_recompute(recipe: Recipe, device: torch.device, encoder: Encoder, batch_size: int) -> bool:
    """Judged on total memory, not on what is free, so that a machine always decides alike."""
    if recipe.recompute != "auto":
        return recipe.recompute
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    else:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    needed = 2 * batch_size * activation_bytes(encoder) / (2 if uses_bf16(recipe.precision, device) else 1)
    return bool(needed > _ACTIVATIONS_SHARE_OF_MEMORY * memory)


def activation_bytes(encoder: Encoder) -> int:
    """What the backward pass needs of one image, in fp32. The encoder must be trainable, and in eval mode."""
    weights = {parameter.untyped_storage().data_ptr() for parameter in encoder.parameters()}
    kept = {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0)):
        encoder.backbone(encoder.mean.new_zeros(1, len(encoder.mean), encoder.input_size, encoder.input_size))
    return sum(storage.nbytes() for address, storage in kept.items() if address not in weights)


def resident_if_it_fits(chips: Tensor, device: torch.device) -> Tensor:
    if device.type == "cuda" and chips.nbytes < _RESIDENT_SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]:
        return chips.to(device)
    return chips
