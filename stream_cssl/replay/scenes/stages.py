"""Training and scoring stages, and taking them up again after a stop."""

import time
from copy import deepcopy
from functools import lru_cache
from typing import Any

import torch

from stream_cssl.errors import UserError
from stream_cssl.learning.consolidation import consolidate
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.methods.base import method_class
from stream_cssl.learning.model import Model, with_prefix_removed
from stream_cssl.learning.optimising import DivergedError
from stream_cssl.learning.update import Update
from stream_cssl.registry.card import Training
from stream_cssl.replay.progress import Reporter
from stream_cssl.replay.scenes.estimate import Schedule
from stream_cssl.replay.scenes.experiment import Experiment
from stream_cssl.replay.scenes.plan import Stage
from stream_cssl.replay.scenes.scoring import score
from stream_cssl.replay.stepping import Stepper
from stream_cssl.replay.workspace import Workspace


class StageRunner:
    def __init__(self, experiment: Experiment, workspace: Workspace, schedule: Schedule, reporter: Reporter) -> None:
        self._experiment, self._workspace, self._schedule, self._reporter = experiment, workspace, schedule, reporter
        self._pretrained = experiment.settings.encoder.weights is not None
        self._stepper = Stepper(workspace, reporter, experiment.settings.checkpoint_every)
        self.start = lru_cache(maxsize=1)(experiment.start)

    def finish(self, stage: Stage, label: str, shown_part: str) -> dict[str, Any]:
        """The stage's record: its scores, and how it trained."""
        workspace, settings = self._workspace, self._experiment.settings
        if record := workspace.read_record(f"{stage.key}/scores"):
            return record
        model, final = self.model(stage, label), stage.task in (0, settings.data.tasks)
        scores = score(
            model.encoder if isinstance(model, Model) else model,
            self._experiment,
            stage.seed,
            final,
            lambda images: self._reporter.advance(images * self._schedule.pace.embedding, f"{label}: scoring"),
        )
        if final:
            workspace.write_tensors(f"{stage.key}/sample", scores.sample)
        trained = workspace.read_record(f"{stage.key}/training") or {"seconds": 0.0}
        record = {"rows": scores.rows, "linear_probe": scores.linear_probe, **trained}
        workspace.write_record(f"{stage.key}/scores", record)
        # Task 1 is where other methods branch off.
        if stage.parent and stage.parent.task > 1:
            workspace.remove_tensors(f"{stage.parent.key}/model")
        accuracy = scores.rows[shown_part]["class_incremental"][-1]
        self._reporter.say(f"{label}: {accuracy:.1f}% over all classes ({shown_part}); {self._reporter.left}")
        return record

    def model(self, stage: Stage, label: str) -> Encoder | Model:
        """Always through its file, so that a resumed run sees what an undisturbed one does."""
        start = self.start(stage.seed)[0]
        if stage.task == 0:
            return start
        state = self._workspace.read_tensors(f"{stage.key}/model")
        if state is None or self._workspace.read_record(f"{stage.key}/training") is None:
            self._train(stage, label)
            return self.model(stage, label)
        encoder = deepcopy(start)
        encoder.load_weights(with_prefix_removed(state, "encoder."))
        return Model.restore(encoder, state)

    def _train(self, stage: Stage, label: str) -> None:
        previous = self.model(stage.parent, label) if stage.parent else self.start(stage.seed)[0]
        began = time.perf_counter()
        try:
            if stage.parent and isinstance(previous, Model) and method_class(stage.recipe.method).consolidates:
                consolidate(previous, *self._images(stage.parent), stage.recipe, **self._context(stage.parent))
            chips, memory = self._images(stage)
            update = Update(previous, chips, memory, stage.recipe, **self._context(stage))
            seconds, losses = self._stepper.run(update, stage.key, label, self._schedule.step_seconds(stage), began)
            stepped = time.perf_counter()
            model = update.finish()
            seconds += time.perf_counter() - stepped
        except DivergedError as error:
            raise UserError(f"{label} diverged: {error}; lower `train.learning_rate`") from None
        training = Training.of(update, stage.recipe, len(chips), len(memory))
        record = {"seconds": seconds, "losses": losses, "training": training.model_dump()}
        self._workspace.write_record(f"{stage.key}/training", record)
        self._workspace.write_tensors(f"{stage.key}/model", model.state_dict())
        self._workspace.remove_tensors(f"{stage.key}/checkpoint")

    def _images(self, stage: Stage) -> tuple[torch.Tensor, torch.Tensor]:
        rows, memory = self._schedule.rows(stage)
        return self._experiment.images(rows), self._experiment.images(memory)

    def _context(self, stage: Stage) -> dict[str, Any]:
        return {"pretrained": self._pretrained, "device": self._experiment.device, "task": stage.task}
