"""What a method takes from a task that has trained into the next one."""

from dataclasses import replace

import torch
from torch import Tensor

from stream_cssl.learning.methods.base import method_class
from stream_cssl.learning.model import Model
from stream_cssl.learning.recipe import Recipe
from stream_cssl.learning.update import Update


def consolidate(
    model: Model,
    chips: Tensor,
    memory: Tensor | None,
    recipe: Recipe,
    *,
    pretrained: bool,
    device: torch.device,
    task: int,
) -> None:
    """Set `model.method_state` from the task that `model` has just learnt. No weight or statistic changes."""
    method = method_class(recipe.method)
    if method.consolidates:
        plain = replace(recipe, method="finetune", compile=False)
        rehearsal = Update(model, chips, memory, plain, pretrained=pretrained, device=device, task=task)
        losses = (rehearsal.loss_at(step)[0] for step in range(rehearsal.plan.rehearsed_steps))
        state = method.state_for_next_task(rehearsal.backbone, losses)
        model.method_state = {name: tensor.cpu() for name, tensor in state.items()}
