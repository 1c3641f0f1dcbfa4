"""What each method adds to the classification loss after step 0."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from stream_cssl.learning.importance import mean_gradients, weighted_drift
from stream_cssl.segmentation.losses import cross_entropy, distillation, unbiased_distillation
from stream_cssl.segmentation.network import Segmenter
from stream_cssl.segmentation.protocol import POOLED, VOID
from stream_cssl.segmentation.recipe import SegmentationRecipe

_LWF_TEMPERATURE = 2.0


@dataclass(frozen=True)
class Past:
    teacher: Segmenter
    importance: Mapping[str, Tensor]


class Method:
    """Adds nothing, which is fine-tuning."""

    reads_teacher = replays = grows_from_background = False

    def __init__(self, recipe: SegmentationRecipe) -> None:
        self.recipe = recipe

    def terms(
        self, student: Segmenter, past: Past, images: Tensor, labels: Tensor, logits: Tensor
    ) -> dict[str, Tensor]:
        return {}


class Replay(Method):
    replays = True


class Lwf(Method):
    """Li and Hoiem 2016. New classes' pixels are left to their labels (Klingner et al. 2020)."""

    reads_teacher = True

    def terms(
        self, student: Segmenter, past: Past, images: Tensor, labels: Tensor, logits: Tensor
    ) -> dict[str, Tensor]:
        where = labels != VOID if student.blueprint.network == POOLED else labels == 0
        return {"lwf": self.recipe.lwf_weight * distillation(logits, past.teacher(images), where, _LWF_TEMPERATURE)}


class Mib(Method):
    """Cermelli et al. 2020. It always goes with UNCE."""

    reads_teacher = grows_from_background = True

    def terms(
        self, student: Segmenter, past: Past, images: Tensor, labels: Tensor, logits: Tensor
    ) -> dict[str, Tensor]:
        return {"mib": self.recipe.mib_weight * unbiased_distillation(logits, past.teacher(images))}


class Ewc(Method):
    """Kirkpatrick et al. 2017, with the reductions of FACIL (Masana et al. 2022), which the paper's weights assume."""

    power = 2

    @property
    def weight(self) -> float:
        return self.recipe.ewc_weight

    @staticmethod
    def sensitive_value(logits: Tensor) -> Tensor:
        return cross_entropy(logits, logits.argmax(1))

    def importance(
        self, model: Segmenter, batches: Iterable[Tensor], before: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Half from the step that `model` has just learnt, and half from `before`. The classifier goes free."""
        now = mean_gradients(model, (self.sensitive_value(model(images)) for images in batches), self.power)
        return {
            name: (value.cpu() + before.get(name, torch.zeros(()))) / 2
            for name, value in now.items()
            if not name.startswith("classifier.")
        }

    def terms(
        self, student: Segmenter, past: Past, images: Tensor, labels: Tensor, logits: Tensor
    ) -> dict[str, Tensor]:
        anchors = dict(past.teacher.named_parameters())
        return {"drift": self.weight / 2 * weighted_drift(student, anchors, past.importance)}


class Mas(Ewc):
    """Memory aware synapses (Aljundi et al. 2018)."""

    power = 1

    @property
    def weight(self) -> float:
        return self.recipe.mas_weight

    @staticmethod
    def sensitive_value(logits: Tensor) -> Tensor:
        norms: Tensor = torch.linalg.vector_norm(logits, dim=1)
        return norms.mean()


METHOD_CLASSES: dict[str, type[Method]] = {
    "finetune": Method,
    "ewc": Ewc,
    "mas": Mas,
    "lwf": Lwf,
    "replay": Replay,
    "mib": Mib,
    "offline": Method,
}
