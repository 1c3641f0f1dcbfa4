"""The one training loop: a task's chips and the previous model in, the next model out."""

import math
from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import Tensor, nn

from stream_cssl.learning.batches import Batches, derive_seed
from stream_cssl.learning.calibration import pairs_for, view_features
from stream_cssl.learning.devices import place, uses_bf16, uses_compile, uses_recompute
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.methods.base import method_class
from stream_cssl.learning.model import Model, with_prefix_removed
from stream_cssl.learning.objective import Objective, freeze_batch_norm
from stream_cssl.learning.optimising import DivergedError, load_optimiser_state, optimiser_state, ramp_then_cosine
from stream_cssl.learning.readout import Readout
from stream_cssl.learning.recipe import Recipe
from stream_cssl.learning.team import ALONE, Team
from stream_cssl.learning.views import view_pairs

_MAX_BAD_STEPS_IN_A_ROW = 20


class Update:
    """Call `step` until `done`, then `finish`.

    `start` is a bare encoder on the first task, and afterwards the previous model, which also is the frozen teacher.
    It is never changed. `pretrained` says whether the lineage began with trained weights.
    """

    def __init__(
        self,
        start: Encoder | Model,
        chips: Tensor,
        memory: Tensor | None,
        recipe: Recipe,
        *,
        pretrained: bool,
        device: torch.device,
        task: int,
        team: Team = ALONE,
    ) -> None:
        self._team = team
        self._recipe, self.device, self._chips, self._memory = recipe, device, chips, memory
        self._seed = derive_seed(recipe.seed, task)
        self._batches = Batches(chips, memory, recipe, device, self._seed)
        self.plan = self._batches.plan
        self.steps, self.batch_size = self._batches.steps, self._batches.size
        self.steps_taken = self.steps_skipped = self._bad_steps_in_a_row = 0
        self._head_only_steps = int(recipe.head_warmup * self.steps) if pretrained else 0
        self.bf16 = uses_bf16(recipe.precision, device)
        self.compiled = uses_compile(recipe, device, self.steps)

        torch.manual_seed(self._seed)
        self._student = _student_of(start, recipe.projector_size)
        teacher = deepcopy(start).eval().requires_grad_(False) if isinstance(start, Model) else None
        self.recomputes = uses_recompute(recipe, device, self._student.encoder.eval(), self.batch_size // team.size)
        method = method_class(recipe.method)(recipe, self._student, teacher) if teacher else None
        self.distils = method is not None and method.reads_teacher
        self._trained = nn.ModuleDict({"student": self._student} | ({"method": method} if method else {}))
        for module in filter(None, (self._trained, teacher)):
            place(module, device)
        self._trained.train()
        self.backbone = backbone = self._student.encoder.backbone
        if pretrained and recipe.freeze_batch_norm:
            freeze_batch_norm(backbone)
        self._objective = Objective(
            self._student, teacher, method, recipe.off_diagonal, self.compiled, self.recomputes, team
        )
        self._statistics = [
            buffer for layer in self._trained.modules() if layer.training for buffer in layer.buffers(recurse=False)
        ]

        heads = [*self._student.projector.parameters(), *(method.parameters() if method else ())]
        self._peak_rates = (recipe.backbone_learning_rate(pretrained), recipe.head_learning_rate)
        self._optimiser = torch.optim.AdamW(
            [{"params": list(backbone.parameters())}, {"params": heads}], weight_decay=recipe.weight_decay, fused=True
        )

    @property
    def done(self) -> bool:
        return self.steps_taken >= self.steps

    def step(self) -> dict[str, float] | None:
        """Train on one batch and return the loss terms. A step that is not finite is undone, and returns None."""
        step = self.steps_taken
        for group, peak, first in zip(
            self._optimiser.param_groups, self._peak_rates, (self._head_only_steps, 0), strict=True
        ):
            group["lr"] = peak * ramp_then_cosine(max(step - first, 0), self.steps - first, self._recipe.warmup)
        statistics_before = self._copy_statistics()
        loss, terms = self.loss_at(step, backbone_learns=step >= self._head_only_steps)
        statistics_after = self._copy_statistics() if self.recomputes else None
        loss.backward()
        self._team.average_gradients(self._trained.parameters())
        if statistics_after:  # recomputing showed each view to BatchNorm a second time
            self._set_statistics(statistics_after)
        max_norm = self._recipe.max_gradient_norm or math.inf
        norm = nn.utils.clip_grad_norm_(self._trained.parameters(), max_norm, foreach=True)
        # Running statistics can overflow while the loss stays finite, so they are checked too.
        statistics = torch.cat([buffer.flatten() for buffer in self._statistics if buffer.is_floating_point()])
        *values, check = torch.stack([*terms.values(), loss + norm + statistics.sum()]).tolist()

        self.steps_taken += 1
        if finite := math.isfinite(check):
            self._optimiser.step()
            self._bad_steps_in_a_row = 0
        else:
            self._undo(statistics_before)
        self._optimiser.zero_grad()
        return dict(zip(terms, values, strict=True)) if finite else None

    def loss_at(self, step: int, backbone_learns: bool = True) -> tuple[Tensor, dict[str, Tensor]]:
        torch.manual_seed(derive_seed(self._seed, step))
        views = view_pairs(self._batches.at(step), self._student.encoder, self._recipe)
        views = views.to(torch.bfloat16 if self.bf16 else torch.float32, memory_format=torch.channels_last)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            return self._objective(views, backbone_learns)

    def _copy_statistics(self) -> list[Tensor]:
        return [buffer.clone() for buffer in self._statistics]

    def _set_statistics(self, copies: list[Tensor]) -> None:
        for buffer, copy in zip(self._statistics, copies, strict=True):
            buffer.copy_(copy)

    def _undo(self, statistics_before: list[Tensor]) -> None:
        self._set_statistics(statistics_before)
        self.steps_skipped += 1
        self._bad_steps_in_a_row += 1
        if self._bad_steps_in_a_row >= min(_MAX_BAD_STEPS_IN_A_ROW, self.steps):
            raise DivergedError(f"{self._bad_steps_in_a_row} steps in a row were not finite")

    def finish(self) -> Model:
        """The trained model, on the CPU, once it has shown that it works as it will be served."""
        model = self._student.eval()
        if self._recipe.readout:
            model.encoder.readout = Readout.fitted(*self.view_features()).to(self.device)
        chips = self._batches.at(0)
        with torch.no_grad():
            embeddings = model.encoder(chips[chips.isfinite().flatten(1).all(1)])
        if not (embeddings.isfinite().all() and all(t.isfinite().all() for t in model.state_dict().values())):
            raise DivergedError("the trained encoder's weights or embeddings are not finite")
        return model.cpu()

    def view_features(self) -> tuple[list[int], list[Tensor], list[Tensor]]:
        """What the readout is fitted to. Call it once the steps are done."""
        torch.manual_seed(derive_seed(self._seed, "readout"))
        encoder, pairs = self._student.eval().encoder, pairs_for(self.steps * self.batch_size)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            return view_features(encoder, self._chips, self._memory, pairs, self.batch_size)

    def state_dict(self) -> dict[str, Tensor]:
        state = self._trained.state_dict(prefix="trained.") | optimiser_state(self._optimiser)
        return state | {"counts": torch.tensor([self.steps_taken, self.steps_skipped, self._bad_steps_in_a_row])}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._trained.load_state_dict(with_prefix_removed(state, "trained."))
        load_optimiser_state(self._optimiser, state)
        self.steps_taken, self.steps_skipped, self._bad_steps_in_a_row = state["counts"].tolist()


def _student_of(start: Encoder | Model, projector_size: int) -> Model:
    if isinstance(start, Model) and start.projector_size == projector_size:
        student = deepcopy(start)
    else:
        student = Model(deepcopy(start.encoder if isinstance(start, Model) else start), projector_size)
    student.encoder.backbone.requires_grad_(True)
    student.method_state, student.encoder.readout = {}, None
    student.encoder.reset_alignment()
    return student
