"""Training a segmenter for one step of a class-incremental split."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor

from stream_cssl.learning.batches import ShuffledPool, derive_seed
from stream_cssl.learning.devices import place, uses_bf16
from stream_cssl.learning.model import with_prefix_removed
from stream_cssl.learning.objective import freeze_batch_norm
from stream_cssl.learning.optimising import DivergedError, load_optimiser_state, optimiser_state, ramp_then_cosine
from stream_cssl.segmentation.examples import Examples
from stream_cssl.segmentation.losses import cross_entropy
from stream_cssl.segmentation.methods import Method, Past
from stream_cssl.segmentation.network import Segmenter
from stream_cssl.segmentation.recipe import SegmentationRecipe

_MOMENTUM = 0.9
_PATIENCE_EPOCHS = 8
_ADAMW_RAMP = 0.1  # its first steps have full size in every direction


@dataclass(frozen=True)
class Lesson:
    examples: Examples
    held_out: Examples  # drives the plateau schedule
    outputs: int
    seed: int
    pretrained: bool = False
    trains_encoder: bool = True


def batch_plan(recipe: SegmentationRecipe, examples: int) -> tuple[int, int]:
    """The batch size, and the steps in an epoch. BatchNorm needs two images, so a lone one is shown twice."""
    size = max(min(recipe.batch_size, examples), 2)
    return size, max(examples // size, 1)


class Plateau:
    """Halves the learning rate once the loss has not improved for eight epochs."""

    best: float
    waited: float
    factor: float

    def __init__(self, state: Tensor | None = None) -> None:
        self.best, self.waited, self.factor = (math.inf, 0.0, 1.0) if state is None else state.tolist()

    def note(self, loss: float) -> None:
        self.best, self.waited = (loss, 0) if loss < self.best else (self.best, self.waited + 1)
        if self.waited >= _PATIENCE_EPOCHS:
            self.waited, self.factor = 0, self.factor / 2

    def state(self) -> Tensor:
        return torch.tensor([self.best, self.waited, self.factor], dtype=torch.float64)


class Training:
    """Call `step` until `done`, then `finish`. If the lesson has more outputs than `start`, that is the teacher."""

    def __init__(self, start: Segmenter, lesson: Lesson, method: Method, importance: Mapping[str, Tensor]) -> None:
        self._lesson, self._method, self._recipe = lesson, method, method.recipe
        recipe, examples, device = method.recipe, lesson.examples, lesson.examples.device
        self._batch_size, self._epoch_steps = batch_plan(recipe, len(examples))
        places = torch.arange(max(len(examples), self._batch_size)) % len(examples)
        self._pool = ShuffledPool(places, self._batch_size, lesson.seed)
        self.steps, self.steps_taken, self._plateau = recipe.epochs * self._epoch_steps, 0, Plateau()
        self._autocast = torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16(recipe.precision, device))

        torch.manual_seed(lesson.seed)
        self._student, self._past = deepcopy(start).requires_grad_(True), None
        if lesson.outputs > start.outputs:
            self._student.classifier = start.classifier.grown(lesson.outputs, method.grows_from_background)
            teacher = place(deepcopy(start).eval().requires_grad_(False), device)
            anchors = dict(teacher.named_parameters())
            self._past = Past(teacher, {n: torch.empty_like(anchors[n]).copy_(v) for n, v in importance.items()})
        self._old_outputs = start.outputs if self._past and recipe.loss != "ce" else 0
        student = place(self._student, device)
        student.encoder.requires_grad_(lesson.trains_encoder)

        rate = recipe.later_learning_rate if self._past else recipe.learning_rate
        self._peak_rates = (rate * recipe.backbone_rate_share if lesson.pretrained else rate, rate)
        groups = [
            {"params": list(student.encoder.parameters())},
            {"params": [*student.decoder.parameters(), *student.classifier.parameters()]},
        ]
        self._optimiser = (
            torch.optim.SGD(groups, rate, _MOMENTUM, weight_decay=recipe.weight_decay)
            if recipe.optimiser == "sgd"
            else torch.optim.AdamW(groups, rate, weight_decay=recipe.weight_decay, fused=True)
        )
        self._enter_training()

    @property
    def done(self) -> bool:
        return self.steps_taken >= self.steps

    def step(self) -> dict[str, float]:
        recipe, step, seed = self._recipe, self.steps_taken, derive_seed(self._lesson.seed, "step", self.steps_taken)
        ramp = _ADAMW_RAMP if recipe.optimiser == "adamw" else 0
        factor = self._plateau.factor if recipe.schedule == "plateau" else ramp_then_cosine(step, self.steps, ramp)
        for group, peak in zip(self._optimiser.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * factor
        torch.manual_seed(seed)
        images, labels = self._lesson.examples.only(self._pool.at(step)).view(torch.default_generator)
        with self._autocast:
            logits = self._student(images)
            terms = {"labels": cross_entropy(logits, labels, self._old_outputs)}
            if self._past:
                terms |= self._method.terms(self._student, self._past, images, labels, logits)
        losses = torch.stack(list(terms.values()))
        losses.sum().backward()
        self._optimiser.step()
        self._optimiser.zero_grad()
        values = losses.tolist()
        if not math.isfinite(sum(values)):
            raise DivergedError(f"the loss is not finite at step {step + 1}")
        self.steps_taken += 1
        if recipe.schedule == "plateau" and self.steps_taken % self._epoch_steps == 0 and len(self._lesson.held_out):
            self._plateau.note(self._held_out_loss())
        return dict(zip(terms, values, strict=True))

    def finish(self) -> Segmenter:
        if not all(tensor.isfinite().all() for tensor in self._student.state_dict().values()):
            raise DivergedError("the trained weights are not finite")
        return self._student.eval().cpu()

    def state_dict(self) -> dict[str, Tensor]:
        progress = {"steps_taken": torch.tensor(self.steps_taken), "plateau": self._plateau.state()}
        return self._student.state_dict(prefix="student.") | optimiser_state(self._optimiser) | progress

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._student.load_state_dict(with_prefix_removed(state, "student."))
        load_optimiser_state(self._optimiser, state)
        self.steps_taken, self._plateau = int(state["steps_taken"]), Plateau(state["plateau"])

    def _enter_training(self) -> None:
        self._student.train()
        self._student.encoder.train(self._lesson.trains_encoder)
        if self._lesson.pretrained and self._recipe.freeze_batch_norm:
            freeze_batch_norm(self._student.encoder)

    def _held_out_loss(self) -> float:
        self._student.eval()
        with torch.no_grad(), self._autocast:
            total = sum(
                len(images) * float(cross_entropy(self._student(images), labels, self._old_outputs))
                for images, labels in self._lesson.held_out.batches(self._recipe.batch_size)
            )
        self._enter_training()
        return total / len(self._lesson.held_out)
