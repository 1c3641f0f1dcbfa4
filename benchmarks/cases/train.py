"""Steps of a second task, from chips in memory to updated weights, with a frozen teacher."""

import os
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.cases.case import Outcome, Setup, forward_flops, peak_flops, pictures, seconds_of
from benchmarks.cases.views import MEAN, RECIPE, STD, lightly_views
from stream_cssl.learning.backbones import random_backbone
from stream_cssl.learning.devices import place, uses_bf16
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.methods.decoupled import Decoupled
from stream_cssl.learning.model import Model
from stream_cssl.learning.objective import Objective, freeze_batch_norm
from stream_cssl.learning.update import Update

_IMAGES = 1024
_STEPS = {"cpu": (1, 5), "cuda": (10, 60)}  # to warm up, and to time
_STEPS_OF_A_FULL_TASK = 3000


@dataclass(frozen=True)
class Train:
    backbone: str
    size: int
    unit = "images/s"

    def prepare(self, setup: Setup) -> None:
        pass

    def _start(self) -> tuple[Model, Decoupled, Tensor]:
        """The same weights and the same fixed views for both sides."""
        torch.manual_seed(0)
        backbone = random_backbone(self.backbone, 3, self.size)
        model = Model(Encoder(backbone, [MEAN] * 3, [STD] * 3, self.size), RECIPE.projector_size)
        images = (torch.from_numpy(pictures(RECIPE.batch_size, 3, self.size)) / 255 - MEAN) / STD
        # With BatchNorm's starting statistics, the teacher's features would vary less than lightly's epsilon.
        with torch.no_grad():
            torch.optim.swa_utils.update_bn([backbone(images[:16])], model.projector)
        return model, Decoupled(RECIPE, model, model), torch.cat([images, images.flip(-1)])

    def _time(self, step: Any, setup: Setup, evidence: list[float]) -> Outcome:
        warm_up, steps = _STEPS[setup.device]
        first = seconds_of(lambda: [step() for _ in range(warm_up)], setup.device)
        seconds = seconds_of(lambda: [step() for _ in range(steps * setup.scale)], setup.device)
        return Outcome(steps * setup.scale * RECIPE.batch_size / seconds, evidence, {"warm_up_seconds": first})

    def ours(self, setup: Setup) -> Outcome:
        (teacher, method, views), device = self._start(), torch.device(setup.device)
        student, frozen = place(deepcopy(teacher), device), place(deepcopy(teacher), device).eval()
        with torch.no_grad():
            objective = Objective(student, frozen, method.to(device), RECIPE.off_diagonal, compiled=False)
            terms = objective(views.to(device), backbone_learns=False)[1]
        torch.backends.cudnn.benchmark = True
        chips = torch.from_numpy(pictures(_IMAGES * setup.scale, 3, self.size)) / 255
        recipe = replace(RECIPE, head_warmup=0, steps=_STEPS_OF_A_FULL_TASK)
        update = Update(teacher, chips, None, recipe, pretrained=True, device=device, task=2)
        return self._time(update.step, setup, [float(term) for term in terms.values()])

    def peer(self, setup: Setup) -> Outcome:
        (model, method, views), device = self._start(), torch.device(setup.device)
        workers = len(os.sched_getaffinity(0)) if device.type == "cuda" else 1
        batches = lightly_views(pictures(_IMAGES, 3, self.size), self.size, setup.device, workers)
        assembled = place(_Assembled(model, method), device)
        with torch.no_grad():
            evidence = [float(term) for term in assembled(views.to(device))]
        trained = [parameter for parameter in assembled.parameters() if parameter.requires_grad]
        optimiser, bf16 = torch.optim.AdamW(trained, 1e-4, fused=True), uses_bf16("auto", device)
        torch.backends.cudnn.benchmark = True

        def step() -> None:
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                ssl, common, specific = assembled(next(batches).contiguous(memory_format=torch.channels_last))
            (ssl + (common + specific) / 2).backward()
            nn.utils.clip_grad_norm_(trained, 10)
            optimiser.step()
            optimiser.zero_grad()

        return self._time(step, setup, evidence)

    def check(self, ours: Any, peer: Any) -> None:
        """lightly divides by the unbiased deviation, which moves each term a little."""
        np.testing.assert_allclose(ours, peer, rtol=0.04)

    def limit(self, setup: Setup) -> float:
        """Two views, each forward, twice backward, and through the teacher."""
        bf16 = uses_bf16("auto", torch.device(setup.device))
        return peak_flops(setup.device, bf16) / (8 * forward_flops(self.backbone, self.size))


class _Assembled(nn.Module):
    """lightly's head and loss around a timm backbone. It has no loss for the specific features, so that is by hand."""

    def __init__(self, model: Model, method: Decoupled) -> None:
        from lightly.loss import BarlowTwinsLoss
        from lightly.models.modules import BarlowTwinsProjectionHead

        super().__init__()
        size = RECIPE.projector_size
        self.backbone, self.predictor, self.common = model.encoder.backbone, method.predictor, method.common
        self.head = BarlowTwinsProjectionHead(model.encoder.embedding_size, size, size)
        self.head.layers.load_state_dict(model.projector.state_dict(), strict=False)
        self.teacher = deepcopy(nn.Sequential(self.backbone, self.head)).eval().requires_grad_(False)
        self.loss = BarlowTwinsLoss(RECIPE.off_diagonal)
        freeze_batch_norm(self.backbone)

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features, cut = self.backbone(views).chunk(2), self.common
        with torch.no_grad():
            targets = self.teacher(views).chunk(2)
        pairs = [(self.predictor(feature), target) for feature, target in zip(features, targets, strict=True)]
        common = torch.stack([self.loss(a[:, :cut], b[:, :cut]) for a, b in pairs]).mean()
        specific = torch.stack([_specific(a[:, cut:], b[:, cut:]) for a, b in pairs]).mean()
        return self.loss(*map(self.head, features)), common, specific


def _specific(a: Tensor, b: Tensor) -> Tensor:
    a, b = ((z - z.mean(0)) / z.std(0) for z in (a.float(), b.float()))
    squares = (a.T @ b / len(a)).float().square()
    return squares.trace() + RECIPE.off_diagonal * (squares.sum() - squares.trace())
