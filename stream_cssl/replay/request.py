"""What the user asked for, checked before torch is imported."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stream_cssl.errors import UserError
from stream_cssl.replay.plan import SCENE_METHODS, STUDIES
from stream_cssl.replay.settings import BenchmarkSettings


@dataclass(frozen=True)
class Request:
    dataset: str
    data: Path
    out: Path
    cache: Path
    preset: str
    recipe: str
    settings: BenchmarkSettings
    methods: tuple[str, ...]
    studies: tuple[str, ...]
    seeds: int


def choose_work(methods: str | None, studies: str | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Naming no methods asks for the whole study. `frozen` always runs, and so does what the controls are for."""
    chosen = _names("--studies", studies or ("none" if methods else "all"), STUDIES)
    needed = {"frozen", *_names("--methods", methods or "all", SCENE_METHODS)}
    if "controls" in chosen:
        needed.add("decoupled")
    return tuple(name for name in SCENE_METHODS if name in needed), chosen


def _names(option: str, text: str, choices: Sequence[str]) -> tuple[str, ...]:
    names = text.lower().replace(",", " ").split()
    if unknown := [name for name in names if name not in (*choices, "all", "none")]:
        raise UserError(f"{option}: there is no {unknown[0]!r}; choose from {', '.join(choices)}, all and none")
    return tuple(name for name in choices if name in names or "all" in names)
