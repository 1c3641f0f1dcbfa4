from dataclasses import dataclass

from torch import Tensor, nn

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

    def __init__(self, recipe: Recipe, student: Model, teacher: Model) -> None:
        super().__init__()

    def forward(self, view: Outputs) -> tuple[Tensor | float, dict[str, Tensor]]:
        """What to add to the loss for one view, and the named terms to report. The two views are averaged."""
        return 0.0, {}
