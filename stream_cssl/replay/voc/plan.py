"""What to train: each cell of each table as a final stage. Stages that are the same work are equal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from stream_cssl.errors import UserError
from stream_cssl.replay.request import choose_names
from stream_cssl.replay.voc.settings import VocSettings
from stream_cssl.segmentation.protocol import POOLED, SETTINGS
from stream_cssl.segmentation.recipe import METHODS

STUDIES = ("settings", "losses", "retraining", "classification", "architectures", "layers")
LOSSES = ("ce", "unce", "unce_wn")
ARCHITECTURES = ("erfnet", "deeplabv3", "unet")
_DISJOINT = SETTINGS[1:]


@dataclass(frozen=True)
class Stage:
    """The model after one step."""

    seed: int
    network: str
    setting: str
    loss: str
    method: str
    step: int
    retrained: bool = False  # and then with a new decoder, trained on all classes

    def shared(self) -> "Stage":
        """Without the choices that make no difference to it."""
        plain = "unce_wn" if self.loss == "unce_wn" else "ce"
        if self.method == "offline":
            return replace(self, setting="overlapped", loss=plain)
        if self.step == 0:
            return replace(self, setting=self.setting.removeprefix("full_"), loss=plain, method="finetune")
        return replace(self, loss="unce") if (self.method, self.loss) == ("mib", "ce") else self

    @property
    def parent(self) -> "Stage | None":
        if self.retrained:
            return replace(self, retrained=False)
        return None if self.method == "offline" or self.step == 0 else replace(self, step=self.step - 1).shared()

    @property
    def chain(self) -> tuple["Stage", ...]:
        return (*self.parent.chain, self) if self.parent else (self,)

    @property
    def learns_all_classes(self) -> bool:
        return self.retrained or self.method == "offline"

    @property
    def label(self) -> str:
        if self.method == "offline":
            words = ["offline", *["wn"] * (self.loss == "unce_wn")]
        else:
            how = [self.method, self.loss] if self.step else ["wn"] * (self.loss == "unce_wn")
            words = [self.setting, *how, f"step {self.step}"]
        return ", ".join([f"seed {self.seed}", self.network, *words, *["retrained"] * self.retrained])

    @property
    def key(self) -> str:
        return self.label.replace(", ", "-").replace(" ", "")


@dataclass(frozen=True)
class Cell:
    path: tuple[str, ...]  # in results.json
    stage: Stage

    @property
    def study(self) -> str:
        return self.path[0]


def choose_work(methods: str | None, studies: str | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    named, chosen = choose_names(methods, studies, METHODS, STUDIES)
    if not named:
        raise UserError(f"--methods: name at least one of {', '.join(METHODS)}")
    return named, chosen


def plan_cells(
    settings: VocSettings, methods: Sequence[str], studies: Sequence[str], seeds: int, last_step: int
) -> list[Cell]:
    main = Stage(0, settings.encoder.network, settings.data.setting, settings.train.loss, "finetune", last_step)
    return [
        Cell(path, replace(stage, seed=seed).shared())
        for seed in range(settings.train.seed, settings.train.seed + seeds)
        for path, stage in _every_cell(main, methods, "architectures" in studies)
        if path[0] in ("methods", *studies)
    ]


def _every_cell(main: Stage, methods: Sequence[str], architectures: bool) -> Iterator[tuple[tuple[str, ...], Stage]]:
    continual = [method for method in methods if method != "offline"]
    for method in methods:
        yield ("methods", method), replace(main, method=method)
        if method != "mib":
            yield ("classification", method), Stage(0, POOLED, "full_disjoint", "ce", method, main.step)
    for setting, method in product(SETTINGS, methods):
        stage = replace(main, setting=setting, method=method)
        yield ("settings", setting, method), stage
        yield ("retraining", setting, method), replace(stage, retrained=True)
        if method in continual:
            yield ("layers", setting, method), stage
    if "mas" in methods and main.loss == "ce":
        yield ("layers", "disjoint", "mas+unce"), replace(main, setting="disjoint", method="mas", loss="unce")
    for setting, loss, method in product(_DISJOINT, LOSSES, continual):
        if (method, loss) != ("mib", "ce"):
            yield ("losses", setting, loss, method), replace(main, setting=setting, loss=loss, method=method)
    for setting, loss, network in product(_DISJOINT, LOSSES[:2], ARCHITECTURES if architectures else ()):
        stage = replace(main, setting=setting, loss=loss, network=network)
        yield ("architectures", setting, loss, network), stage
        if (setting, loss) == ("disjoint", "ce"):
            yield ("layers", "architectures", network), stage
