"""The learn role under torchrun. Rank 0 has the state directory, and tells the others what to train."""

import io
import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from stream_cssl.errors import UserError
from stream_cssl.learning.devices import choose_device
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.model import Model
from stream_cssl.learning.optimising import DivergedError
from stream_cssl.learning.recipe import Recipe
from stream_cssl.learning.team import ALONE, Team
from stream_cssl.learning.update import Update

logger = logging.getLogger(__name__)

_BETWEEN_TASKS = timedelta(days=3650)


class Ranks:
    """Without torchrun, this is one process and sends nothing."""

    def __init__(self, device_name: str) -> None:
        self.team, size = ALONE, int(os.environ.get("WORLD_SIZE", 1)) if distributed.is_torchelastic_launched() else 1
        on_gpu = choose_device(device_name).type == "cuda"
        if size > 1:
            if on_gpu and (local := int(os.environ["LOCAL_RANK"])) >= torch.cuda.device_count():
                raise UserError("there are more processes than GPUs; pass --nproc-per-node gpu to torchrun")
            if on_gpu:
                torch.cuda.set_device(local)
            distributed.init_process_group("nccl" if on_gpu else "gloo")
            self._orders: Any = distributed.new_group(backend="gloo", timeout=_BETWEEN_TASKS)
            self.team = Team(distributed.get_rank(), size)
        self.device = choose_device(device_name)

    def _order(self, order: Any = None) -> Any:
        message = [order]
        if self.team.size > 1:
            distributed.broadcast_object_list(message, 0, self._orders, torch.device("cpu"))
        return message[0]

    def _tensor(self, tensor: Tensor | None = None) -> Tensor:
        """Chips are gigabytes, which should not be pickled."""
        shape = self._order(None if tensor is None else tensor.shape)
        tensor = torch.empty(shape) if tensor is None else tensor
        if tensor.numel():
            distributed.broadcast(tensor, 0, self._orders)
        return tensor

    def begin(
        self, update: Update, start: Encoder | Model, chips: Tensor, memory: Tensor, recipe: Recipe, **about: Any
    ) -> None:
        if self.team.size > 1:
            # What `auto` meant here holds for all, or they would fall out of step.
            recipe = replace(recipe, recompute=update.recomputes, precision="bf16" if update.bf16 else "fp32")
            torch.save((start, update.state_dict()), packed := io.BytesIO())
            self._order((packed.getvalue(), recipe, about))
            self._tensor(chips)
            self._tensor(memory)

    def step(self, update: Update) -> dict[str, float] | None:
        self._order("step")
        return update.step()

    @contextmanager
    def leading(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self.team.size > 1:
                with suppress(RuntimeError):
                    self._order("leave")
                distributed.destroy_process_group()

    def follow(self) -> None:
        """Until rank 0 leaves. It saves a checkpoint on a signal, for which it needs us to finish the step."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        torch.backends.cudnn.benchmark = True
        update = None
        while (order := self._next_order()) != "leave":
            if order != "step":
                packed, recipe, about = order
                update = None  # so that two tasks never fill the memory together
                start, state = torch.load(io.BytesIO(packed), "cpu", weights_only=False)
                update = Update(
                    start, self._tensor(), self._tensor(), recipe, device=self.device, team=self.team, **about
                )
                update.load_state_dict(state)
                logger.info("rank %d: task %d", self.team.rank, about["task"])
            elif update:
                with suppress(DivergedError):
                    update.step()
        distributed.destroy_process_group()

    def _next_order(self) -> Any:
        try:
            return self._order()
        except RuntimeError:
            raise UserError("rank 0 has gone; see its log, and start torchrun again") from None
