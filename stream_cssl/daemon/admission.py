"""A trained candidate: into the serving space, and before the gate."""

import logging
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from stream_cssl.buffer.training_chips import TrainingChips, sample_held_out
from stream_cssl.config.schema import Config
from stream_cssl.daemon.lineage import LineageKeeper, Start
from stream_cssl.daemon.probe import list_probe, read_probe
from stream_cssl.errors import DamagedDataError, UserError
from stream_cssl.evaluation.exam import Answers, Exam
from stream_cssl.evaluation.gate import assess, compatibility
from stream_cssl.learning.alignment import align
from stream_cssl.learning.batches import derive_seed
from stream_cssl.learning.devices import place
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.model import Model
from stream_cssl.registry.card import Lineage
from stream_cssl.registry.files import Provenance, read_encoder
from stream_cssl.registry.published import UnknownVersionError, published_card
from stream_cssl.scheduling.boundaries import Task
from stream_cssl.state.catalogue import founder_of
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger

logger = logging.getLogger(__name__)

_FEWEST_EXAMPLES, _MOST_EXAMPLES = 32, 512


class Admission:
    def __init__(
        self, config: Config, state: StateDirectory, ledger: Ledger, keeper: LineageKeeper, device: torch.device
    ) -> None:
        self._config, self._state, self._ledger, self._keeper, self._device = config, state, ledger, keeper, device
        if probe := config.gate.probe:
            list_probe(probe)
            if layout := ChipLayout.read(ledger):
                read_probe(probe, keeper.start(layout).lineage, config.chips.min_clear)

    def examine(
        self,
        candidate: Encoder,
        provenance: Provenance,
        start: Start,
        task: Task,
        chips: TrainingChips,
        memory: TrainingChips,
    ) -> Provenance:
        """Sets the candidate's alignment, and adds its space and its results to its provenance."""
        exam, settings = self._exam(start.lineage, task, chips), self._config.gate

        @cache
        def answers(encoder: Encoder) -> Answers:
            return exam.sit(place(encoder, self._device))

        if anchor := self._anchor(start):
            inputs = torch.from_numpy(chips.pixels), torch.from_numpy(memory.pixels)
            seed = derive_seed(self._config.train.seed, task.id, "alignment")
            align(place(candidate, self._device), place(anchor, self._device), *inputs, seed)
            if start.space and answers(candidate).finite and answers(anchor).finite:
                fit = compatibility(exam, answers(candidate), answers(anchor), start.space, settings.tolerance)
                provenance = replace(provenance, compatibility=fit)
            if not (provenance.compatibility and provenance.compatibility.kept):
                candidate.reset_alignment()
                answers.cache_clear()
        if settings.enabled:
            sat = {name: answers(encoder) for name, encoder in self._references(start).items()}
            provenance = replace(provenance, gate=assess(exam, answers(candidate), sat, settings.tolerance))
        return provenance

    def _references(self, start: Start) -> dict[str, Encoder]:
        if not isinstance(start.model, Model):
            return {"start": start.model} if start.lineage.weights else {}
        references = {"serving": start.model.encoder}
        if start.lineage.weights:
            try:
                references["start"] = self._keeper.starting_encoder()
            except UserError as error:
                logger.error("the gate goes without the starting weights: %s", error)
        return references

    def _anchor(self, start: Start) -> Encoder | None:
        """The first version of the serving space. No trained version joins that of the starting weights."""
        if not (isinstance(start.model, Model) and start.space):
            return None
        if (name := founder_of(start.space)) == start.version:
            return start.model.encoder
        try:
            return read_encoder(self._state.encoders / name, published_card(self._state, self._ledger, name))
        except (DamagedDataError, UnknownVersionError) as error:
            logger.error("%s cannot be read (%s), so %s stands for its space", name, error, start.version)
            return start.model.encoder

    def _exam(self, lineage: Lineage, task: Task, chips: TrainingChips) -> Exam:
        if probe := self._config.gate.probe:
            try:
                return read_probe(probe, lineage, self._config.chips.min_clear)
            except UserError as error:
                logger.error("%s. Task %d is judged without labels", error, task.id)
        held_out = sample_held_out(self._state, self._ledger, task.first_chip, task.last_chip, _MOST_EXAMPLES)
        # In a tiny task, chips that trained still show a collapse.
        trained = chips.pixels[: max(_FEWEST_EXAMPLES - len(held_out), 0)]
        return Exam(torch.from_numpy(np.stack([*held_out, *trained])))
