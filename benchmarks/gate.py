"""How well the gate, which has no labels, follows true kNN accuracy, and what old indexes lose to new versions.

python -m benchmarks.gate eurosat EuroSAT [--seeds 3] [KEY=VALUE ...]

The default recipe trains every task, and harmful recipes branch off it. As in the daemon, the gate sees held-out images
of the tasks so far, here the validation images. The truth is kNN on the test images of all classes.
"""

import statistics
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import permutations

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import normalize

from benchmarks.experiments import argument_parser, load_experiment
from stream_cssl.config.schema import GateSettings
from stream_cssl.evaluation.exam import Answers, Exam
from stream_cssl.evaluation.gate import assess, compatibility
from stream_cssl.evaluation.neighbours import Labelled, knn_accuracy
from stream_cssl.learning.alignment import align
from stream_cssl.learning.batches import as_float
from stream_cssl.learning.devices import place
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.model import Model
from stream_cssl.learning.optimising import DivergedError
from stream_cssl.learning.recipe import Recipe
from stream_cssl.learning.update import Update
from stream_cssl.replay.scenes.experiment import Experiment
from stream_cssl.replay.scenes.plan import Stage
from stream_cssl.replay.scenes.presets import resolve_settings
from stream_cssl.replay.scenes.stream import TaskStream

_HARMFUL = {"paper": ("paper", []), "hot": ("default", ["learning_rate=3e-3"])}
_BRANCH_AT_TASKS = (1, 4)
_TOLERANCE = GateSettings().tolerance
_MOST_EXAMPLES, _REAL_CHANGE = 512, 1.0


@dataclass(frozen=True)
class Scored:
    answers: Answers
    bank: Labelled
    queries: Labelled
    accuracy: float


class Trial:
    def __init__(self, experiment: Experiment, seed: int) -> None:
        self._experiment, self._seed, split = experiment, seed, experiment.split
        self._stream = TaskStream(split.task_rows(seed), experiment.settings.buffer, seed)
        order = torch.randperm(len(split.rows["validation"]), generator=torch.Generator().manual_seed(seed))
        self._held_out = split.rows["validation"][order[:_MOST_EXAMPLES]]
        self.exam = Exam(experiment.images(self._held_out))

    def run(self, recipe: Recipe, harmful: dict[str, Recipe]) -> Iterator[Scored]:
        model: Encoder | Model = self._experiment.start(self._seed)[0]
        chain, anchor = [self._score(self._experiment.start(self._seed)[0])], None
        yield chain[0]
        print(f"seed {self._seed}: the starting weights have {chain[0].accuracy:.1f}")
        for task in range(1, self._experiment.settings.data.tasks + 1):
            for name, other in {**(harmful if task in _BRANCH_AT_TASKS else {}), "default": recipe}.items():
                try:
                    candidate = self._train(model, replace(other, seed=self._seed), task, anchor)
                except DivergedError:
                    print(f"task {task} {name}: not finite")
                    continue
                yield (scored := self._score(candidate.encoder))
                print(f"task {task} {name}: {self._describe(scored, chain, task)}", flush=True)
                if name == "default":
                    model, chain, anchor = candidate, [*chain, scored], anchor or deepcopy(candidate.encoder)

    def _train(self, parent: Encoder | Model, recipe: Recipe, task: int, anchor: Encoder | None) -> Model:
        device = self._experiment.device
        chips, memory = map(self._experiment.images, self._stream.rows(Stage(recipe, task)))
        pretrained = self._experiment.settings.encoder.weights is not None
        update = Update(parent, chips, memory, recipe, pretrained=pretrained, device=device, task=task)
        while not update.done:
            update.step()
        model = update.finish()
        if anchor:
            align(place(model.encoder, device), place(anchor, device), chips, memory, task)
        return model

    @torch.no_grad()
    def _score(self, encoder: Encoder) -> Scored:
        experiment, encoder = self._experiment, place(deepcopy(encoder), self._experiment.device)

        def embedded(rows: Tensor) -> Labelled:
            batches = [encoder(as_float(experiment.images(batch))).cpu() for batch in rows.split(64)]
            return Labelled(torch.cat(batches), experiment.split.labels[rows])

        bank, queries = (
            embedded(experiment.split.rows[part]) for part in ("train", experiment.settings.evaluation.score_on)
        )
        return Scored(self.exam.sit(encoder), bank, queries, self._accuracy(bank, queries))

    def _accuracy(self, bank: Labelled, queries: Labelled) -> float:
        return knn_accuracy(bank, queries, self._experiment.settings.evaluation.neighbours)

    def _describe(self, candidate: Scored, chain: list[Scored], task: int) -> str:
        split = self._experiment.split
        seen = torch.isin(split.labels[self._held_out], torch.cat(split.task_classes(self._seed)[:task]))
        exam = Exam(self.exam.chips[seen])

        def sat(scored: Scored) -> Answers:
            return Answers(scored.answers.queries[seen], scored.answers.index[seen])

        result = assess(exam, sat(candidate), {"serving": sat(chain[-1]), "start": sat(chain[0])}, _TOLERANCE)
        text = f"kNN {candidate.accuracy:.1f} ({candidate.accuracy - chain[-1].accuracy:+.1f}), {result.outcome}"
        text += f" {result.scores} on {result.examples}"
        if len(chain) > 1:
            fit = compatibility(exam, sat(candidate), sat(chain[1]), "", _TOLERANCE)
            first, last = (old.accuracy - self._accuracy(old.bank, candidate.queries) for old in (chain[1], chain[-1]))
            text += f"; kNN lost in the first index {first:.1f}, in the last {last:.1f}"
            text += f"; the first one's classifier loses {_classifier_loss(chain[1], candidate):.1f}"
            text += f"; the card says {fit.points_lost:.1f}, {'kept' if fit.kept else 'a new space'}"
        return text


def _classifier_loss(old: Scored, new: Scored) -> float:
    """Points that a logistic regression on the old unit-length embeddings loses on the new ones."""
    classifier = LogisticRegression(C=10, max_iter=300).fit(normalize(old.bank.embeddings), old.bank.labels)
    before, after = (classifier.score(normalize(one.queries.embeddings), one.queries.labels) for one in (old, new))
    return float(100 * (before - after))


def main() -> None:
    arguments = argument_parser(__doc__).parse_intermixed_args()
    overrides = ["tasks=6", *arguments.overrides]
    settings = resolve_settings("cpu", "default", overrides)
    harmful = {name: resolve_settings("cpu", base, overrides + more).train for name, (base, more) in _HARMFUL.items()}
    experiment = load_experiment(arguments, settings)
    for seed in range(settings.train.seed, settings.train.seed + arguments.seeds):
        trial = Trial(experiment, seed)
        encoders = list(trial.run(settings.train, harmful))
        scores = [float(trial.exam.points(one.answers, one.answers).mean()) for one in encoders]
        correlation = statistics.correlation(scores, [one.accuracy for one in encoders])
        print(f"over {len(encoders)} encoders and all held-out images, score and kNN correlate at {correlation:.2f}")
        verdicts = [
            (new.accuracy - old.accuracy, assess(trial.exam, new.answers, {"serving": old.answers}, _TOLERANCE).reason)
            for new, old in permutations(encoders, 2)
        ]
        for title, low, high in (
            ("better", _REAL_CHANGE, 100),
            ("1 to 3 worse", -3, -_REAL_CHANGE),
            ("worse", -100, -3),
        ):
            passed = [reason is None for change, reason in verdicts if low <= change < high]
            print(f"pairs in which the candidate is {title}: {sum(passed)} of {len(passed)} pass")


if __name__ == "__main__":
    main()
