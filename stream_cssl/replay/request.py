"""What the user asked for, checked before torch is imported."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Generic, Literal, TypeVar

from stream_cssl.config.schema import CHECKPOINT_EVERY, DeviceName, EncoderSettings
from stream_cssl.errors import UserError
from stream_cssl_connectors.settings import AnyCase, Duration, Settings

ScoredPart = Annotated[Literal["test", "validation"], AnyCase]


class StudySettings(Settings):
    free_keys: ClassVar[tuple[str, ...]] = ()  # may change within one output folder

    encoder: EncoderSettings = EncoderSettings()
    device: DeviceName = "auto"
    checkpoint_every: Duration = CHECKPOINT_EVERY

    def dotted(self) -> dict[str, object]:
        sections = self.model_dump(mode="json", exclude={"device", "checkpoint_every"})
        flat = {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}
        return flat | {"encoder.backbone": self.encoder.architecture}

    def of_the_experiment(self) -> dict[str, object]:
        return {key: value for key, value in self.dotted().items() if key not in self.free_keys}


S = TypeVar("S", bound=StudySettings)


@dataclass(frozen=True)
class Request(Generic[S]):
    dataset: str
    data: Path
    out: Path
    cache: Path
    preset: str
    recipe: str
    settings: S
    methods: tuple[str, ...]
    studies: tuple[str, ...]
    seeds: int


def choose_names(
    methods: str | None, studies: str | None, all_methods: Sequence[str], all_studies: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Naming no methods asks for the whole study."""
    chosen = _names("--studies", studies or ("none" if methods else "all"), all_studies)
    return _names("--methods", methods or "all", all_methods), chosen


def _names(option: str, text: str, choices: Sequence[str]) -> tuple[str, ...]:
    names = text.lower().replace(",", " ").split()
    if unknown := [name for name in names if name not in (*choices, "all", "none")]:
        raise UserError(f"{option}: there is no {unknown[0]!r}; choose from {', '.join(choices)}, all and none")
    return tuple(name for name in choices if name in names or "all" in names)
