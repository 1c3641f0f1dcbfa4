"""What every training loop needs: a schedule, and an optimiser's state as plain tensors."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim import Optimizer

from stream_cssl.learning.model import with_prefix_removed


class DivergedError(Exception):
    """The update produced nothing fit to publish."""


def ramp_then_cosine(step: int, steps: int, ramp_share: float) -> float:
    ramp = max(round(ramp_share * steps), 1)
    return (step + 1) / ramp if step < ramp else (1 + math.cos(math.pi * (step - ramp + 1) / (steps - ramp + 1))) / 2


def optimiser_state(optimiser: Optimizer) -> dict[str, Tensor]:
    return {
        f"optimiser.{index}.{name}": tensor
        for index, moments in optimiser.state_dict()["state"].items()
        for name, tensor in moments.items()
    }


def load_optimiser_state(optimiser: Optimizer, state: Mapping[str, Tensor]) -> None:
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    moments: dict[int, dict[str, Tensor]] = {}
    for key, tensor in with_prefix_removed(state, "optimiser.").items():
        index, name = key.split(".")
        # The fused optimiser walks raw memory, so a moment must be laid out like its parameter.
        like = tensor if name == "step" else parameters[int(index)]
        moments.setdefault(int(index), {})[name] = torch.empty_like(like).copy_(tensor)
    optimiser.load_state_dict({**optimiser.state_dict(), "state": moments})
