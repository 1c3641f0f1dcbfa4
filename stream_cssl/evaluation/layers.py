"""A network's layers in the order that they run, and stitching two networks together between them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from stream_cssl.learning.devices import Network


@dataclass(frozen=True)
class Layer:
    """A block, or a lone convolution with the normalisation and pooling that follow it."""

    part: str
    modules: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.modules[0].removeprefix(f"{self.part}.")


def find_layers(network: nn.Module, parts: Sequence[str], example: Tensor) -> list[Layer]:
    """`parts` name the submodules to look into."""
    part_of = {name: part for part in parts for name in _units(network.get_submodule(part), part)}
    ran: dict[str, None] = {}
    with torch.no_grad(), watching(network, part_of, lambda name, _: ran.setdefault(name)):
        network(example)
    layers: list[Layer] = []
    joinable = False
    for name in ran:
        module = network.get_submodule(name)
        weights = list(module.parameters())
        if joinable and all(weight.ndim < 2 for weight in weights):
            layers[-1] = Layer(layers[-1].part, (*layers[-1].modules, name))
        elif weights:
            layers.append(Layer(part_of[name], (name,)))
            joinable = not any(module.children())
    return layers


def _units(module: nn.Module, prefix: str) -> Iterator[str]:
    for name, child in module.named_children():
        if isinstance(child, nn.ModuleList | nn.ModuleDict) or type(child) is nn.Sequential:
            yield from _units(child, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}"


@contextmanager
def watching(network: nn.Module, names: Iterable[str], see: Callable[[str, Any], object]) -> Iterator[None]:
    """Shows `see` the output of each named module."""

    def hook(name: str) -> Callable[..., None]:
        def show(module: nn.Module, inputs: object, output: object) -> None:
            see(name, output)

        return show

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(network.get_submodule(name).register_forward_hook(hook(name)))
        yield


def stitched_networks(old: Network, new: nn.Module, layers: Sequence[Layer]) -> Iterator[Network]:
    """For each n, the new network's layers up to n running into the old one's others (Csiszárik et al. 2021).

    With no stitching layer, that is the old network with some of the new one's weights. So a skip connection comes from
    the network that owns its source. The same object is changed and yielded each time.
    """
    stitched = deepcopy(old)
    # Loose weights, such as a transformer's position embedding, act before any layer.
    for part in {layer.part for layer in layers[:1]}:
        loose = dict(new.get_submodule(part).named_parameters(recurse=False))
        stitched.get_submodule(part).load_state_dict(loose, strict=False)
    for layer in layers:
        for name in layer.modules:
            stitched.get_submodule(name).load_state_dict(new.get_submodule(name).state_dict())
        yield stitched
