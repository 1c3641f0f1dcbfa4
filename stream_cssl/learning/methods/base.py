from collections.abc import Iterable
from dataclasses import dataclass
from pkgutil import resolve_name

from torch import Tensor, nn

from stream_cssl.learning.methods import METHODS
from stream_cssl.learning.model import Model
from stream_cssl.learning.recipe import Recipe


@dataclass(frozen=True)
class Outputs:
    """One view's way through the student and, if the method asked for it, the teacher."""

    features: Tensor
    projection: Tensor
    teacher_projection: Tensor | None


class Method(nn.Module):
    """Adds nothing, which is fine-tuning. A subclass's parameters train with the projector."""

    reads_teacher = False
    consolidates = False

    def __init__(self, recipe: Recipe, student: Model, teacher: Model) -> None:
        super().__init__()

    def forward(self, view: Outputs) -> tuple[Tensor | float, dict[str, Tensor]]:
        """What to add to the loss for one view, and the named terms to report. The two views are averaged."""
        return 0.0, {}

    def penalties(self, backbone: nn.Module) -> dict[str, Tensor]:
        """Named terms on the weights themselves, added once a step."""
        return {}

    @staticmethod
    def state_for_next_task(backbone: nn.Module, losses: Iterable[Tensor]) -> dict[str, Tensor]:
        """Called after a task if `consolidates`, with batches' losses. The result is the teacher's `method_state`."""
        return {}


def method_class(name: str) -> type[Method]:
    kind: type[Method] = resolve_name(METHODS[name])
    return kind
