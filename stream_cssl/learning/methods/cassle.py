from torch import Tensor

from stream_cssl.learning.losses import barlow_twins_loss
from stream_cssl.learning.methods.base import Method, Outputs
from stream_cssl.learning.model import Model, mlp
from stream_cssl.learning.recipe import Recipe


class Cassle(Method):
    """Fini et al. 2022: a predictor maps the projection back to the teacher's, under the same loss as the views."""

    reads_teacher = True

    def __init__(self, recipe: Recipe, student: Model, teacher: Model) -> None:
        super().__init__(recipe, student, teacher)
        self.predictor = mlp(student.projector_size, teacher.projector_size, layers=2)
        self.off_diagonal = recipe.off_diagonal

    def forward(self, view: Outputs) -> tuple[Tensor, dict[str, Tensor]]:
        assert view.teacher_projection is not None
        loss = barlow_twins_loss(self.predictor(view.projection), view.teacher_projection, self.off_diagonal)
        return loss, {"distillation": loss}
