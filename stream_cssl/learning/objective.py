"""From two views to one loss."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from stream_cssl.learning.folding import folded
from stream_cssl.learning.losses import barlow_twins_loss
from stream_cssl.learning.methods.base import Method, Outputs
from stream_cssl.learning.model import Model
from stream_cssl.learning.team import ALONE, Team

logger = logging.getLogger(__name__)

BatchNorm = nn.modules.batchnorm._BatchNorm


def freeze_batch_norm(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, BatchNorm):
            layer.eval()


class Objective:
    """Barlow Twins, plus the method's terms when there is a teacher."""

    def __init__(
        self,
        student: Model,
        teacher: Model | None,
        method: Method | None,
        off_diagonal: float,
        compiled: bool,
        recompute: bool = False,
        team: Team = ALONE,
    ) -> None:
        self._student, self._method, self._off_diagonal = student, method, off_diagonal
        self._teacher = teacher if method and method.reads_teacher else None
        backbone = student.encoder.backbone
        self._recompute = recompute
        self._views_share_a_pass = not any(isinstance(m, BatchNorm) and m.training for m in backbone.modules())
        self._backbone: Callable[[Tensor], Tensor] = backbone
        self._teacher_backbone: Callable[[Tensor], Tensor] | None = self._teacher and self._teacher.encoder.backbone
        # The compiler cannot see through a team's BatchNorm.
        if not compiled or (team.size > 1 and not self._views_share_a_pass):
            self._backbone = folded(backbone)
            self._teacher_backbone = self._teacher and folded(self._teacher.encoder.backbone)
        else:
            torch.compiler.reset()  # or each task's graphs would count towards the limit on recompiling
            self._backbone = _compiled(self._backbone)
            self._teacher_backbone = self._teacher_backbone and _compiled(self._teacher_backbone)
        self._backbone = team.sharing(self._backbone, batch_norm_trains=not self._views_share_a_pass)
        self._teacher_backbone = self._teacher_backbone and team.sharing(self._teacher_backbone, False)

    def __call__(self, views: Tensor, backbone_learns: bool) -> tuple[Tensor, dict[str, Tensor]]:
        """`views` holds every chip's first view, then every chip's second."""
        with torch.set_grad_enabled(backbone_learns):
            if self._recompute and backbone_learns:
                features = tuple(checkpoint(self._backbone, view, use_reentrant=False) for view in views.chunk(2))
            elif self._views_share_a_pass:
                features = self._backbone(views).chunk(2)
            else:
                features = tuple(self._backbone(view) for view in views.chunk(2))
        targets: tuple[Tensor | None, ...] = (None, None)
        if self._teacher and self._teacher_backbone:
            with torch.no_grad():
                targets = self._teacher.projector(self._teacher_backbone(views)).chunk(2)
        first, second = (Outputs(f, self._student.projector(f), t) for f, t in zip(features, targets, strict=True))

        loss = barlow_twins_loss(first.projection, second.projection, self._off_diagonal)
        terms = {"ssl": loss}
        if self._method:
            (added_1, terms_1), (added_2, terms_2) = self._method(first), self._method(second)
            loss = loss + (added_1 + added_2) / 2
            terms |= {name: (terms_1[name] + terms_2[name]) / 2 for name in terms_1}
            with torch.set_grad_enabled(backbone_learns):
                penalties = self._method.penalties(self._student.encoder.backbone)
            loss, terms = loss + sum(penalties.values()), terms | penalties
        return loss, terms


def _compiled(module: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """A machine without a working compiler trains uncompiled."""
    from torch._dynamo.exc import TorchDynamoException

    current = torch.compile(module, dynamic=False)

    def call(images: Tensor) -> Tensor:
        nonlocal current
        try:
            return current(images)
        except TorchDynamoException as error:
            logger.warning("torch.compile failed, so this task trains without it: %s", str(error).splitlines()[0])
            current = module
            return module(images)

    return call
