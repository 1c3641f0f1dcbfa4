"""One seed's tasks as the learner meets them: rows of the image cache, without labels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stream_cssl.config.schema import MemorySettings
from stream_cssl.learning.batches import derive_seed
from stream_cssl.learning.replay import choose_memory
from stream_cssl.replay.scenes.plan import Stage


class TaskStream:
    def __init__(self, task_rows: Sequence[Tensor], memory: MemorySettings, seed: int) -> None:
        self._task_rows = task_rows
        self._memory_before = [task_rows[0][:0]]
        task_of_kept = task_rows[0][:0]
        for task, rows in enumerate(task_rows[:-1], start=1):
            kept, added = choose_memory(
                task_of_kept, len(rows), memory.memory_share, memory.memory_chips, derive_seed(seed, task)
            )
            self._memory_before.append(torch.cat([self._memory_before[-1][kept], rows[added]]))
            task_of_kept = torch.cat([task_of_kept[kept], torch.full_like(added, task)])

    def rows(self, stage: Stage) -> tuple[Tensor, Tensor]:
        """Those to train on, and those of the replay memory."""
        nothing = self._memory_before[0]
        if stage.joint:
            return torch.cat(list(self._task_rows[: stage.task])), nothing
        memory = self._memory_before[stage.task - 1] if stage.recipe.replay_share else nothing
        return self._task_rows[stage.task - 1], memory
