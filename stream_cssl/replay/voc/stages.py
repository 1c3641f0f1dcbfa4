"""Training and scoring stages, and taking them up again after a stop."""

import time

import torch
from torch import Tensor

from stream_cssl.errors import UserError
from stream_cssl.evaluation.overlap import confusion_matrix
from stream_cssl.learning.batches import derive_seed
from stream_cssl.learning.devices import place
from stream_cssl.learning.optimising import DivergedError
from stream_cssl.replay.progress import Reporter
from stream_cssl.replay.spread import Record
from stream_cssl.replay.stepping import Stepper
from stream_cssl.replay.voc.drift import drift_by_layer
from stream_cssl.replay.voc.estimate import Schedule
from stream_cssl.replay.voc.experiment import Experiment, method_of
from stream_cssl.replay.voc.plan import Stage
from stream_cssl.replay.voc.results import class_scores
from stream_cssl.replay.workspace import Workspace
from stream_cssl.segmentation.methods import Ewc
from stream_cssl.segmentation.network import Segmenter
from stream_cssl.segmentation.protocol import POOLED
from stream_cssl.segmentation.training import Training


class StageRunner:
    def __init__(self, experiment: Experiment, workspace: Workspace, schedule: Schedule, reporter: Reporter) -> None:
        self._experiment, self._workspace, self._schedule, self._reporter = experiment, workspace, schedule, reporter
        self._stepper = Stepper(workspace, reporter, experiment.settings.checkpoint_every)

    def scores(self, stage: Stage) -> Record:
        experiment, workspace = self._experiment, self._workspace
        if record := workspace.read_record(f"{stage.key}/scores"):
            return record
        model, scored = place(self.model(stage), experiment.device), experiment.scored(stage)
        confusion = confusion_matrix(model, scored.batches(experiment.settings.train.batch_size), model.outputs)
        if stage.network != POOLED:
            with torch.no_grad():
                workspace.write_tensors(f"{stage.key}/masks", {"masks": model(self._samples(stage)).argmax(1).byte()})
        classifier = model.classifier
        record = (workspace.read_record(f"{stage.key}/training") or {}) | {
            "confusion": confusion.tolist(),
            "bias": None if classifier.bias is None else classifier.bias.tolist(),
        }
        workspace.write_record(f"{stage.key}/scores", record)
        name, figures = class_scores(stage, confusion, experiment.curriculum.steps[0].stop)
        text = ", ".join(f"{group} {value:.1f}" for group, value in figures.items() if value is not None)
        self._reporter.advance(self._schedule.scoring_seconds(stage), stage.label)
        self._reporter.say(f"{stage.label}: {name} {text}; {self._reporter.left}")
        return record

    def layers(self, stage: Stage) -> Record:
        experiment, workspace, first = self._experiment, self._workspace, stage.chain[0]
        if record := workspace.read_record(f"{stage.key}/layers"):
            return record
        self._reporter.advance(0, f"{stage.label}: layers")
        old, new = (place(self.model(s), experiment.device) for s in (first, stage))
        scored = experiment.scored(first)
        order = sorted(range(len(scored)), key=lambda row: derive_seed("layers", row))
        scored = scored.only(torch.tensor(order[: experiment.settings.evaluation.layer_images]))
        record, masks = drift_by_layer(old, new, scored, self._samples(first))
        workspace.write_tensors(f"{stage.key}/stitched", {"masks": masks})
        workspace.write_record(f"{stage.key}/layers", record)
        self._reporter.advance(self._schedule.layers_seconds(stage), f"{stage.label}: layers")
        return record

    def model(self, stage: Stage) -> Segmenter:
        """Always through its file, so that a resumed run sees what an undisturbed one does."""
        state = self._workspace.read_tensors(f"{stage.key}/model")
        if state is None or self._workspace.read_record(f"{stage.key}/training") is None:
            self._train(stage)
            return self.model(stage)
        model = self._untrained(stage)
        model.load_state_dict(state)
        return model

    def discard(self, stage: Stage) -> None:
        """Its scores stay. A whole study's weights would fill gigabytes."""
        for name in ("model", "ewc", "mas"):
            self._workspace.remove_tensors(f"{stage.key}/{name}")

    def _untrained(self, stage: Stage) -> Segmenter:
        return self._experiment.start.segmenter(stage, self._experiment.curriculum.outputs(stage))

    def _samples(self, stage: Stage) -> Tensor:
        return self._experiment.scored(stage).only(self._experiment.sample_rows).view()[0]

    def _train(self, stage: Stage) -> None:
        experiment, workspace, method = self._experiment, self._workspace, method_of(stage, self._experiment.settings)
        start = self.model(stage.parent) if stage.parent else self._untrained(stage)
        if stage.retrained:
            encoder, start = start.encoder, self._untrained(stage)
            start.encoder = encoder
        began = time.perf_counter()
        importance = self._importance(stage.parent, method, stage.method) if isinstance(method, Ewc) else {}
        try:
            training = Training(start, experiment.lesson(stage), method, importance)
            seconds, losses = self._stepper.run(
                training, stage.key, stage.label, self._schedule.step_seconds(stage), began
            )
            model = training.finish()
        except DivergedError as error:
            rate = "later_learning_rate" if stage.parent and not stage.retrained else "learning_rate"
            raise UserError(f"{stage.label} diverged: {error}; lower `train.{rate}`, in another --out") from None
        for stale in ("scores", "layers"):  # a GPU does not give the same weights twice
            workspace.remove_record(f"{stage.key}/{stale}")
        workspace.write_record(f"{stage.key}/training", {"seconds": seconds, "steps": training.steps, "losses": losses})
        workspace.write_tensors(f"{stage.key}/model", model.state_dict())
        workspace.remove_tensors(f"{stage.key}/checkpoint")

    def _importance(self, stage: Stage | None, method: Ewc, name: str) -> dict[str, Tensor]:
        """Of the weights after `stage`, for all steps up to it."""
        if stage is None:
            return {}
        if importance := self._workspace.read_tensors(f"{stage.key}/{name}"):
            return importance
        before, lesson = self._importance(stage.parent, method, name), self._experiment.lesson(stage)
        batches = lesson.examples.batches(method.recipe.batch_size, torch.Generator().manual_seed(lesson.seed))
        model = place(self.model(stage), self._experiment.device)
        importance = method.importance(model, (images for images, _ in batches), before)
        self._workspace.write_tensors(f"{stage.key}/{name}", importance)
        return importance
