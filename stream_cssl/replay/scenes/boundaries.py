"""The study `boundaries`: the daemon's shift detector on a feed that does not say where its tasks end."""

from collections.abc import Callable, Mapping, Sequence

import torch

from stream_cssl.learning.devices import place
from stream_cssl.replay.scenes.experiment import Experiment
from stream_cssl.replay.scenes.shifting_feed import ShiftingFeed
from stream_cssl.replay.spread import Record
from stream_cssl.scheduling.novelty import SUSPECTS, Witness, can_witness, judge, signature_of


@torch.no_grad()
def find_boundaries(experiment: Experiment, seed: int, advance: Callable[[float], None]) -> Record:
    encoder = place(experiment.start(seed)[0], experiment.device)
    witnesses: list[Witness] = []
    true, alarms, kinds, scores = [], [], [], []
    for at, scene in enumerate(ShiftingFeed(experiment, seed).scenes(experiment.settings.evaluation.shifts)):
        true += [at] * scene.begins_stretch
        kinds.append(scene.kind)
        score = None
        if can_witness(witnesses, scene.acquired_at, len(scene.chips), scene.clear_share):
            signature = signature_of(encoder(scene.chips).cpu().numpy())
            judgement = judge(witnesses, Witness(at, scene.acquired_at, signature))
            witnesses, score = judgement.witnesses, judgement.score
            if judgement.shifted:
                alarms.append({"boundary": witnesses[0].place, "seen_at": at})
        scores.append(score)
        advance(len(scene.chips))
    return count_outcomes(true, alarms, kinds) | {"true": true, "alarms": alarms, "kinds": kinds, "scores": scores}


def count_outcomes(true: Sequence[int], alarms: Sequence[Mapping[str, int]], kinds: Sequence[str]) -> Record:
    """An alarm that is not a shift's first within three scenes is false, however near it lies."""
    timely = [next((alarm for alarm in alarms if 0 <= alarm["seen_at"] - at < SUSPECTS), None) for at in true]
    found = sum(alarm is not None for alarm in timely)
    return {
        "shifts": len(true),
        "found": found,
        "exact": sum(alarm is not None and alarm["boundary"] == at for alarm, at in zip(timely, true, strict=True)),
        "false_alarms": len(alarms) - found,
        "unchanged_scenes": kinds.count("ordinary") - SUSPECTS * len(true),
    }


def summarise_boundaries(by_seed: Mapping[int, Record]) -> Record:
    counts = count_outcomes([], [], [])
    return {name: sum(record[name] for record in by_seed.values()) for name in counts} | {"by_seed": dict(by_seed)}
