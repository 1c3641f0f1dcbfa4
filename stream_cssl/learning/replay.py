"""Which past chips the replay memory keeps."""

import torch
from torch import Tensor


def choose_memory(
    task_of_kept: Tensor, new_chips: int, share: float, capacity: int, seed: int
) -> tuple[Tensor, Tensor]:
    """Indices of the chips to keep from the memory, and of those to add from the task that has just trained.

    A task gives a random share of its chips. Past the capacity the tasks with the most chips give theirs up first,
    so the memory spans as many tasks as it has room for.
    """
    generator = torch.Generator().manual_seed(seed)
    offered = torch.randperm(new_chips, generator=generator)[: int(round(share * new_chips, 6))]
    tasks = torch.cat([task_of_kept.long(), torch.full_like(offered, -1)])

    shuffled = torch.randperm(len(tasks), generator=generator)
    by_task = shuffled[tasks[shuffled].argsort(stable=True)]
    rank_in_task = torch.empty_like(tasks)
    rank_in_task[by_task] = torch.arange(len(tasks)) - torch.searchsorted(tasks[by_task], tasks[by_task])
    ties = torch.rand(len(tasks), generator=generator, dtype=torch.float64)
    chosen = (rank_in_task + ties).argsort()[:capacity].sort().values

    from_memory = chosen < len(task_of_kept)
    return chosen[from_memory], offered[chosen[~from_memory] - len(task_of_kept)].sort().values
