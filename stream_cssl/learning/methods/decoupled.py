from torch import Tensor

from stream_cssl.learning.losses import decoupled_terms
from stream_cssl.learning.methods.base import Method, Outputs
from stream_cssl.learning.model import Model, mlp
from stream_cssl.learning.recipe import Recipe


class Decoupled(Method):
    """Eq. 6. The predictor reads backbone features (Eq. 3), where CaSSLe's reads the projection."""

    reads_teacher = True

    def __init__(self, recipe: Recipe, student: Model, teacher: Model) -> None:
        super().__init__(recipe, student, teacher)
        size = teacher.projector_size
        self.predictor = mlp(student.encoder.embedding_size, size, layers=2)
        self.common = recipe.common_features(size)
        self.off_diagonal, self.specific_weight = recipe.off_diagonal, recipe.specific_weight

    def forward(self, view: Outputs) -> tuple[Tensor, dict[str, Tensor]]:
        assert view.teacher_projection is not None
        common, specific = decoupled_terms(
            self.predictor(view.features), view.teacher_projection, self.common, self.off_diagonal
        )
        return (common + self.specific_weight * specific) / 2, {"common": common, "specific": specific}
