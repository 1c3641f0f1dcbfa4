"""Which chips each step sees. It follows from the seed and the step alone, so a resumed task sees the same."""

from hashlib import blake2b

import torch
from torch import Tensor

from stream_cssl.learning.devices import resident_if_it_fits
from stream_cssl.learning.recipe import Recipe

MIN_CHIPS = 2


def derive_seed(*parts: object) -> int:
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=7).digest())


class Batches:
    def __init__(self, chips: Tensor, memory: Tensor | None, recipe: Recipe, device: torch.device, seed: int) -> None:
        if len(chips) < MIN_CHIPS:
            raise ValueError(f"a task needs at least {MIN_CHIPS} chips")
        replayed = min(int(recipe.batch_size * recipe.replay_share), 0 if memory is None else len(memory))
        fresh = min(recipe.batch_size - replayed, len(chips))
        self.size = fresh + replayed
        self.steps = recipe.epochs * (len(chips) // fresh)
        self._device = device
        self._pools = [_ShuffledPool(resident_if_it_fits(chips, device), fresh, derive_seed(seed, "task"))]
        if memory is not None and replayed:
            self._pools.append(_ShuffledPool(resident_if_it_fits(memory, device), replayed, derive_seed(seed, "past")))

    def at(self, step: int) -> Tensor:
        return torch.cat([pool.at(step).to(self._device) for pool in self._pools])


class _ShuffledPool:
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
