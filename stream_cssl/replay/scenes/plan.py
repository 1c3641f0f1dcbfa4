"""What to train: each method and study as a chain of stages. Stages that are the same work are equal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256

from stream_cssl.learning.methods import METHODS
from stream_cssl.learning.recipe import Recipe
from stream_cssl.replay.request import choose_names
from stream_cssl.replay.scenes.settings import BenchmarkSettings

SCENE_METHODS = ("frozen", *METHODS, "joint")
STUDIES = ("sweep", "controls", "boundaries")
_COMMON_SHARES = (0.5, 0.6, 0.7, 0.8, 0.9)
_PAPER_LAMBDA, _BARLOW_LAMBDA = 0.1, 0.005


@dataclass(frozen=True)
class Stage:
    """One update. Task 0 is the starting weights."""

    recipe: Recipe
    task: int = 0
    parent: "Stage | None" = None
    joint: bool = False  # on the images of all tasks so far

    @property
    def seed(self) -> int:
        return self.recipe.seed

    @cached_property
    def key(self) -> str:
        recipe = replace(self.recipe, compile="auto", recompute="auto")
        digest = sha256(repr((recipe, self.parent and self.parent.key, self.joint)).encode()).hexdigest()
        return f"seed{self.seed}-task{self.task}-{digest[:12]}"


@dataclass(frozen=True)
class Chain:
    group: str  # "methods", or a study
    name: str
    stages: tuple[Stage, ...]  # the model after each task

    @property
    def seed(self) -> int:
        return self.stages[0].seed


def choose_work(methods: str | None, studies: str | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """`frozen` always runs, and so does what the controls are for."""
    named, chosen = choose_names(methods, studies, SCENE_METHODS, STUDIES)
    needed = {"frozen", *named, *["decoupled"] * ("controls" in chosen)}
    return tuple(name for name in SCENE_METHODS if name in needed), chosen


def plan_chains(settings: BenchmarkSettings, methods: Sequence[str], studies: Sequence[str], seeds: int) -> list[Chain]:
    chains, tasks = [], settings.data.tasks
    for seed in range(settings.train.seed, settings.train.seed + seeds):
        base = replace(settings.train, seed=seed, method="decoupled")
        chains += [Chain("methods", name, _method_stages(name, base, settings)) for name in methods]
        if "sweep" in studies:
            shares = {str(share): replace(base, common_share=share) for share in _COMMON_SHARES}
            chains += [Chain("sweep", name, _continual(recipe, 2)) for name, recipe in shares.items()]
        if "controls" in studies:
            chains += [Chain("controls", name, _continual(recipe, tasks)) for name, recipe in _controls(base).items()]
    return chains


def _controls(base: Recipe) -> dict[str, Recipe]:
    other_lambda = _BARLOW_LAMBDA if base.off_diagonal >= _PAPER_LAMBDA else _PAPER_LAMBDA
    return {
        f"lambda_{other_lambda}": replace(base, off_diagonal=other_lambda),
        "all_common": replace(base, common_share=1.0),  # Eq. 6 still halves it
        "no_specific": replace(base, specific_weight=0.0),
    }


def _method_stages(name: str, base: Recipe, settings: BenchmarkSettings) -> tuple[Stage, ...]:
    tasks = settings.data.tasks
    if name == "frozen":
        return (Stage(Recipe(seed=base.seed)),) * tasks
    if name != "joint":
        return _continual(replace(base, method=name), tasks)
    stages = list(_continual(base, 1))
    plain = stages[0].recipe
    for task in range(2, tasks + 1):
        if settings.evaluation.joint == "continued":
            stages.append(Stage(plain, task, stages[-1], joint=True))
        else:
            stages.append(Stage(replace(plain, steps=plain.steps and plain.steps * task), task, joint=True))
    return tuple(stages)


def _continual(recipe: Recipe, tasks: int) -> tuple[Stage, ...]:
    # Task 1 has no teacher, so these settings make no difference to it.
    stages = [Stage(replace(recipe, method="finetune", common_share=0.0, specific_weight=0.0, ewc_weight=0.0), 1)]
    for task in range(2, tasks + 1):
        stages.append(Stage(recipe, task, stages[-1]))
    return tuple(stages)
