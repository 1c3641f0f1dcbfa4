from collections.abc import Iterable

import torch
from torch import Tensor, nn

from stream_cssl.learning.importance import mean_gradients, weighted_drift
from stream_cssl.learning.methods.base import Method
from stream_cssl.learning.model import Model
from stream_cssl.learning.recipe import Recipe


class ContinualBarlowTwins(Method):
    """Marsocci and Scardapane 2023: elastic weight consolidation of the backbone, by the last task's loss."""

    consolidates = True

    def __init__(self, recipe: Recipe, student: Model, teacher: Model) -> None:
        super().__init__(recipe, student, teacher)
        self._weight = recipe.ewc_weight
        # Empty if another method trained the teacher.
        self._importance = dict(teacher.method_state)
        self._anchors = dict(teacher.encoder.backbone.named_parameters())

    def penalties(self, backbone: nn.Module) -> dict[str, Tensor]:
        if not self._importance:
            return {}
        for name, importance in self._importance.items():
            if importance.device != self._anchors[name].device:
                self._importance[name] = torch.empty_like(self._anchors[name]).copy_(importance)
        return {"ewc": self._weight / 2 * weighted_drift(backbone, self._anchors, self._importance)}

    @staticmethod
    def state_for_next_task(backbone: nn.Module, losses: Iterable[Tensor]) -> dict[str, Tensor]:
        return mean_gradients(backbone, losses, power=2)
