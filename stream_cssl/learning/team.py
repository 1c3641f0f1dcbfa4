"""One update on several processes, with the gradients that a single process would get.

Each runs the backbone on its share of the batch. All then hold every feature, and take the loss over the whole batch.
"""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class _Sum(torch.autograd.Function):
    """Over the processes, and so is its gradient. That factor of the team's size is what a mean of gradients needs."""

    @staticmethod
    def forward(_: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _Sum.forward(context, gradient)


class _GlobalBatchNorm(TorchFunctionMode):
    """SyncBatchNorm needs CUDA, and a subclass of its own for each of timm's layers."""

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), named: Any = None) -> Any:
        if function is functional.batch_norm and named["training"]:
            return _normalise(*arguments, **named)
        return function(*arguments, **named or {})


def _normalise(maps: Tensor, running_mean: Tensor, running_var: Tensor, **layer: Any) -> Tensor:
    values = maps.float().movedim(1, -1)
    rows = values.reshape(-1, values.shape[-1])
    sums = _Sum.apply(torch.cat([rows.sum(0), rows.new_tensor([len(rows)])]))
    count = sums[-1].detach()
    mean = sums[:-1] / count
    variance = _Sum.apply((rows - mean).square().sum(0)) / count
    running_mean.lerp_(mean.detach(), layer["momentum"])
    running_var.lerp_(variance.detach() * count / (count - 1), layer["momentum"])
    normalised: Tensor = (values - mean) * (variance + layer["eps"]).rsqrt() * layer["weight"] + layer["bias"]
    return normalised.movedim(-1, 1).to(maps.dtype)


@dataclass(frozen=True)
class Team:
    """Of torch.distributed's default group."""

    rank: int = 0
    size: int = 1

    def sharing(self, backbone: Callable[[Tensor], Tensor], batch_norm_trains: bool) -> Callable[[Tensor], Tensor]:
        def on_all(images: Tensor) -> Tensor:
            if len(images) < self.size:
                return backbone(images)
            start, stop = (len(images) * rank // self.size for rank in (self.rank, self.rank + 1))
            with _GlobalBatchNorm() if batch_norm_trains else nullcontext():
                features = backbone(images[start:stop])
            everyones: Tensor = _Sum.apply(functional.pad(features.float(), (0, 0, start, len(images) - stop)))
            return everyones.to(features.dtype)

        return on_all if self.size > 1 else backbone

    def average_gradients(self, parameters: Iterable[Tensor]) -> None:
        if self.size > 1:
            gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
            flat = torch.cat([gradient.flatten() for gradient in gradients]).div_(self.size)
            distributed.all_reduce(flat)
            for gradient, mean in zip(gradients, flat.split([each.numel() for each in gradients]), strict=True):
                gradient.copy_(mean.view(gradient.shape))


ALONE = Team()
