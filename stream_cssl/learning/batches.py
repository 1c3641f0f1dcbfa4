"""Which chips each step sees. It follows from the seed and the step alone, so a resumed task sees the same."""

from dataclasses import dataclass
from hashlib import blake2b

import torch
from torch import Tensor

from stream_cssl.learning.devices import resident_if_it_fits
from stream_cssl.learning.recipe import Recipe

MIN_CHIPS = 2


def derive_seed(*parts: object) -> int:
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=7).digest())


def as_float(chips: Tensor) -> Tensor:
    """8-bit chips are brightness, in a quarter of the memory."""
    return chips / 255 if chips.dtype == torch.uint8 else chips


def filled(image: Tensor) -> Tensor:
    """With each band's mean in place of NaN."""
    return torch.where(image.isnan(), image.nanmean((1, 2), keepdim=True).nan_to_num(), image)


@dataclass(frozen=True)
class BatchPlan:
    fresh: int
    replayed: int
    epoch_steps: int
    steps: int

    @classmethod
    def of(cls, recipe: Recipe, chips: int, memory: int) -> "BatchPlan":
        replayed = min(int(recipe.batch_size * recipe.replay_share), memory)
        fresh = min(recipe.batch_size - replayed, chips)
        return cls(fresh, replayed, chips // fresh, recipe.steps or recipe.epochs * (chips // fresh))

    @property
    def size(self) -> int:
        return self.fresh + self.replayed

    @property
    def rehearsed_steps(self) -> int:
        """The batches that a method consolidates on: one epoch, but no more than a quarter of a short task."""
        return max(min(self.epoch_steps, self.steps // 4), 1)


class Batches:
    def __init__(self, chips: Tensor, memory: Tensor | None, recipe: Recipe, device: torch.device, seed: int) -> None:
        if len(chips) < MIN_CHIPS:
            raise ValueError(f"a task needs at least {MIN_CHIPS} chips")
        self.plan = plan = BatchPlan.of(recipe, len(chips), 0 if memory is None else len(memory))
        fresh, replayed, self.size, self.steps = plan.fresh, plan.replayed, plan.size, plan.steps
        self._device = device
        self._pools = [ShuffledPool(resident_if_it_fits(chips, device), fresh, derive_seed(seed, "task"))]
        if memory is not None and replayed:
            self._pools.append(ShuffledPool(resident_if_it_fits(memory, device), replayed, derive_seed(seed, "past")))

    def at(self, step: int) -> Tensor:
        return as_float(torch.cat([pool.at(step).to(self._device) for pool in self._pools]))


class ShuffledPool:
    def __init__(self, chips: Tensor, per_step: int, seed: int) -> None:
        self._chips, self._per_step, self._seed = chips, per_step, seed
        self._epoch, self._order = -1, torch.empty(0)

    def at(self, step: int) -> Tensor:
        epoch, position = divmod(step, len(self._chips) // self._per_step)
        if epoch != self._epoch:
            generator = torch.Generator().manual_seed(derive_seed(self._seed, epoch))
            self._epoch = epoch
            self._order = torch.randperm(len(self._chips), generator=generator).to(self._chips.device)
        return self._chips[self._order[position * self._per_step : (position + 1) * self._per_step]]
