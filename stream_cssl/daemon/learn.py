"""The learn role: close tasks, train them in order, publish versions."""

import logging
import time
from dataclasses import replace
from typing import Any

import psutil
import torch

from stream_cssl.allocator import return_freed_memory
from stream_cssl.buffer.retention import Quota
from stream_cssl.buffer.store import sweep
from stream_cssl.buffer.training_chips import StagedMemory, TrainingChips, load_memory, load_task
from stream_cssl.config.schema import Config
from stream_cssl.daemon.admission import Admission
from stream_cssl.daemon.checkpoints import resume, save_checkpoint, sweep_checkpoints
from stream_cssl.daemon.curves import CurveRecorder
from stream_cssl.daemon.lineage import LineageKeeper
from stream_cssl.daemon.ranks import Ranks
from stream_cssl.daemon.role import IDLE_SECONDS, Role, RoleContext
from stream_cssl.daemon.watching import Watcher
from stream_cssl.errors import UserError
from stream_cssl.learning.batches import MIN_CHIPS, derive_seed
from stream_cssl.learning.consolidation import consolidate
from stream_cssl.learning.devices import is_out_of_memory
from stream_cssl.learning.optimising import DivergedError
from stream_cssl.learning.recipe import Recipe
from stream_cssl.learning.replay import choose_memory
from stream_cssl.learning.update import Update
from stream_cssl.registry.card import Training
from stream_cssl.registry.files import Provenance
from stream_cssl.registry.versions import StagedVersion, remove_uncommitted_version
from stream_cssl.scheduling.boundaries import Remainder, Task, close_due_tasks, next_task
from stream_cssl.state.catalogue import prune
from stream_cssl.state.durable import checksum
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger
from stream_cssl.state.wording import losses_text

logger = logging.getLogger(__name__)

_SHARE_OF_RAM_FOR_CHIPS = 0.75
_SMALLEST_BATCH = 8


class _OverruledError(Exception):
    """A child of the version that an operator replaced must not take the new one's place."""


class Learn(Role):
    def __init__(self, config: Config, ledger: Ledger, context: RoleContext) -> None:
        super().__init__(config, ledger, context)
        self._ranks = Ranks(config.device)
        self._device = self._ranks.device
        torch.backends.cudnn.benchmark = True
        _check_a_task_fits_in_memory(config)
        remove_uncommitted_version(self.state, ledger)
        self._sweep()
        self._serving_at_start: str | None = None
        self._lineage = LineageKeeper(config, self.state, ledger)
        self._admission = Admission(config, self.state, ledger, self._lineage, self._device)
        self._watcher = Watcher(self.state, ledger, self._lineage.starting_encoder, self._device)

    def run(self) -> None:
        with self._ranks.leading():
            self._train_what_is_due()

    def _train_what_is_due(self) -> None:
        while True:
            self.context.stop.check()
            # Asked before scheduling, so that ingest's last chips are seen.
            idle = self.context.until_idle and self.context.upstream_has_ended()
            self._lineage.publish_starting_weights()
            self._close_tasks(idle)
            if task := next_task(self.ledger):
                try:
                    self._learn(task)
                except _OverruledError:
                    logger.warning("task %d starts again, because an operator changed the serving version", task.id)
                self._sweep()
                torch.cuda.empty_cache()
                return_freed_memory()
            elif idle:
                return
            else:
                time.sleep(IDLE_SECONDS)

    def _close_tasks(self, idle: bool) -> None:
        schedule = self.config.schedule
        watched = self._watcher.catch_up(self.context.stop.check) if schedule.drift else None
        remainder: Remainder | None = "idle" if idle else None
        for closed in close_due_tasks(self.ledger, schedule, time.time(), remainder=remainder, watched_through=watched):
            logger.info("task %d closed with %d chips (%s)", closed.id, closed.chips, closed.reason)

    def _sweep(self) -> None:
        self.state.clear_staging("learn")
        sweep(self.state, self.ledger, "memory")
        sweep_checkpoints(self.state, self.ledger)
        if pruned := prune(self.state, self.ledger, self.config.versions.keep):
            logger.info("pruned %s", ", ".join(pruned))

    def _check_not_overruled(self) -> None:
        if self.ledger.fact("serving") != self._serving_at_start:
            raise _OverruledError

    def _learn(self, task: Task) -> None:
        state, ledger = self.state, self.ledger
        layout = ChipLayout.read(ledger)
        assert layout is not None
        chips = load_task(state, ledger, layout, task.id, task.first_chip, task.last_chip)
        memory = load_memory(state, ledger, layout)
        self._lineage.publish_starting_weights()
        self._serving_at_start = ledger.fact("serving")
        version, problem = None, None
        if len(chips) < MIN_CHIPS:
            problem = "too few of its chips can train; the others are held out or damaged"
        else:
            try:
                version = self._train_within_memory(task, layout, chips, memory)
            except DivergedError as error:
                ledger.count("gate_verdicts", label="not_finite")
                problem = f"{error}; if this repeats, check the scaling or lower `train.learning_rate`"

        picks = choose_memory(
            torch.from_numpy(memory.tasks),
            len(chips),
            self.config.buffer.memory_share,
            Quota.of(self.config, layout).memory_chips,
            derive_seed(self.config.train.seed, task.id),
        )
        next_memory = StagedMemory.write(
            state, layout, task.id, [(memory, picks[0].numpy()), (chips, picks[1].numpy())]
        )
        with ledger.transaction():
            self._check_not_overruled()
            next_memory.commit(state, ledger)
            warning = version.publish(state, ledger) if version else None
            ledger.execute(
                "UPDATE tasks SET state = ?, error = ?, finished_at = ?, checkpoint = NULL WHERE id = ?",
                "trained" if version else "failed",
                problem,
                time.time(),
                task.id,
            )
        if version is None:
            logger.error("task %d failed, and the serving version stays: %s", task.id, problem)
        elif (gate := version.card.gate) and gate.reason:
            logger.warning("task %d: the gate held back %s: %s", task.id, version.card.version, gate.reason)
        else:
            losses = {term: value for term, value in (version.card.losses or {}).items() if value is not None}
            logger.info("task %d: published %s (%s)", task.id, version.card.version, losses_text(losses))
        if warning:
            logger.warning("%s", warning)

    def _train_within_memory(
        self, task: Task, layout: ChipLayout, chips: TrainingChips, memory: TrainingChips
    ) -> StagedVersion:
        """Another program may have taken the memory for now, so the next task tries the full batch again."""
        recipe = self.config.train
        while True:
            try:
                return self._train(task, layout, chips, memory, recipe)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            self.ledger.count("training_out_of_memory")
            torch.cuda.empty_cache()
            if self._ranks.team.size > 1 or recipe.batch_size < 2 * _SMALLEST_BATCH:
                raise UserError("training ran out of memory; free some, or lower `train.batch_size`")
            halved = replace(recipe, batch_size=recipe.batch_size // 2)
            recipe = halved if recipe.recompute is True else replace(recipe, recompute=True)
            logger.warning(
                "task %d ran out of memory, and starts again, recomputing, with batches of %d",
                task.id,
                recipe.batch_size,
            )

    def _train(
        self, task: Task, layout: ChipLayout, chips: TrainingChips, memory: TrainingChips, recipe: Recipe
    ) -> StagedVersion:
        start = self._lineage.start(layout)
        inputs = torch.from_numpy(chips.pixels), torch.from_numpy(memory.pixels), recipe
        about: dict[str, Any] = {"pretrained": start.lineage.weights is not None, "task": task.id}
        update = Update(start.model, *inputs, device=self._device, team=self._ranks.team, **about)
        inputs_digest = checksum(repr((recipe, start.version, start.lineage, len(chips), len(memory))).encode())
        resume(self.state, self.ledger, task.id, update, inputs_digest)
        self._ranks.begin(update, start.model, *inputs, **about)
        training = Training.of(update, recipe, len(chips), len(memory))
        teacher = start.version if update.distils else None
        logger.info(
            "task %d: training on %d chips and %d replayed, %d steps, %s in %s%s",
            *(task.id, len(chips), len(memory), update.steps, training.device, training.precision),
            f", distilling from {teacher}" if teacher else "",
        )
        curve = CurveRecorder(self.ledger, task.id, update)
        self._run_steps(task, update, curve, inputs_digest)
        training.skipped_steps = update.steps_skipped
        losses = {"ssl": None, "common": None, "specific": None, **curve.final_losses()}
        provenance = Provenance(start.version, teacher, task.id, losses, training)
        model = update.finish()
        consolidate(model, *inputs, device=self._device, **about)
        provenance = self._admission.examine(model.encoder, provenance, start, task, chips, memory)
        return StagedVersion.write(self.state, self.ledger, model, start.lineage, provenance)

    def _run_steps(self, task: Task, update: Update, curve: CurveRecorder, inputs_digest: str) -> None:
        stop, saved_at = self.context.stop, time.monotonic()
        with stop.postponed():
            while not update.done:
                self._check_not_overruled()
                curve.add(self._ranks.step(update))
                stopping = stop.requested
                if stopping or time.monotonic() - saved_at >= self.config.checkpoint_every.total_seconds():
                    curve.flush()
                    save_checkpoint(self.state, self.ledger, task.id, update, inputs_digest)
                    saved_at = time.monotonic()
                if stopping:
                    logger.info("task %d: saved at step %d of %d", task.id, update.steps_taken, update.steps)
                    return


def _check_a_task_fits_in_memory(config: Config) -> None:
    chip_bytes = config.chips.size**2 * (4 * len(config.chips.bands) + 1)
    needed = chip_bytes * (config.schedule.max_chips + Quota.of(config, None).memory_chips)
    available = psutil.virtual_memory().total * _SHARE_OF_RAM_FOR_CHIPS
    if needed > available:
        raise UserError(
            f"a full task and the replay memory would take {needed / 1e9:.0f} GB of RAM, and this machine can spare "
            f"{available / 1e9:.0f} GB; lower `schedule.max_chips` and `buffer.memory_chips` to "
            f"{int(available // chip_bytes)} chips in all"
        )
