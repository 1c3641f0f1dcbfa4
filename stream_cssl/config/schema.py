"""Every setting, with its default and its bounds."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    PlainValidator,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from stream_cssl.learning.recipe import Recipe
from stream_cssl_connectors.credentials import Secret
from stream_cssl_connectors.kinds import settings_class
from stream_cssl_connectors.settings import (
    AnyCase,
    BandNames,
    ChipSettings,
    Duration,
    Settings,
    lower_case,
    resolve_path,
)
from stream_cssl_connectors.source import SourceSettings

_WEIGHTS_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")
_MIN_CHIPS, _MAX_CHIPS = 2000, 20_000
CHECKPOINT_EVERY = timedelta(minutes=2)

DeviceName = Annotated[Literal["auto", "cuda", "cpu"], AnyCase]


def _as_list(given: object) -> object:
    """As one types it: a single number, or several with commas."""
    return str(given).split(",") if isinstance(given, str | int | float) else given


ListOfNumbers = BeforeValidator(_as_list)


def _folder(path: object, example: str, info: ValidationInfo) -> Path:
    if not isinstance(path, str | int | Path) or not str(path).strip():
        raise ValueError(f"give a folder, such as `{example}`")
    return resolve_path(str(path), info)


def _by_type(given: object, info: ValidationInfo) -> SourceSettings:
    if not isinstance(given, dict):
        raise ValueError("should hold `key: value` settings, such as `type: stac` and `url`")
    return settings_class(given.get("type")).model_validate(given, context=info.context)


AnySource = Annotated[SerializeAsAny[SourceSettings], PlainValidator(_by_type)]


class MemorySettings(Settings):
    memory_chips: int = Field(10_000, ge=0)
    memory_share: float = Field(0.1, ge=0, le=1)


class BufferSettings(MemorySettings):
    max_size: ByteSize = Field(ByteSize(50 * 10**9), gt=0)


class IngestSettings(Settings):
    readers: int = Field(2, ge=1, le=256)
    scene_timeout: Duration = timedelta(minutes=15)


class ScheduleSettings(Settings):
    min_chips: int = Field(_MIN_CHIPS, ge=2)
    max_chips: int = Field(_MAX_CHIPS, ge=2)
    max_age: Duration = timedelta(days=7)
    drift: bool = True
    backlog_chips: int = Field(500_000, ge=2)

    @model_validator(mode="before")
    @classmethod
    def _defaults_give_way(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("max_chips"), int):
            return {"min_chips": max(min(_MIN_CHIPS, given["max_chips"]), 2), **given}
        if isinstance(given, dict) and isinstance(given.get("min_chips"), int):
            return {"max_chips": max(_MAX_CHIPS, given["min_chips"]), **given}
        return given

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min_chips > self.max_chips:
            raise ValueError("`min_chips` is above `max_chips`; lower the one or raise the other")
        return self


class EncoderSettings(Settings):
    backbone: Annotated[str, AnyCase] | None = None
    weights: Path | str | None = "default"
    input_size: int | None = Field(None, ge=8, le=1024)
    mean: Annotated[tuple[float, ...], ListOfNumbers] | None = None
    std: Annotated[tuple[Annotated[float, Field(gt=0)], ...], ListOfNumbers] | None = None

    @field_validator("weights", mode="plain")
    @classmethod
    def _name_file_or_none(cls, weights: object, info: ValidationInfo) -> Path | str | None:
        if weights is None or weights is False or lower_case(weights) == "none":
            return None
        if not isinstance(weights, str | Path):
            raise ValueError("give a timm name such as resnet18.a1_in1k, a file, or none")
        text = str(weights).strip()
        if text.lower().endswith(_WEIGHTS_FILE_SUFFIXES) or resolve_path(text, info).is_file():
            return resolve_path(text, info)
        return text.lower().removeprefix("timm/")

    @property
    def architecture(self) -> str:
        named = self.weights if isinstance(self.weights, str) and self.weights != "default" else "resnet18"
        return (self.backbone or named).partition(".")[0]

    def statistics_fit(self, bands: int) -> bool:
        """Whether `mean` and `std` are both left out, or both have a value for every band."""
        given = self.mean, self.std
        return not any(given) or {len(values or ()) for values in given} == {bands}

    @model_validator(mode="after")
    def _check_match(self) -> Self:
        if isinstance(self.weights, str) and self.weights.partition(".")[0] not in ("default", self.architecture):
            raise ValueError(
                f"the weights {self.weights} are not for the backbone {self.architecture}; "
                "leave `backbone` out, or set `weights` to a timm name of that backbone, a file, or none"
            )
        return self


class ProbeSettings(Settings):
    path: Path
    bands: BandNames | None = None
    scale: float | None = Field(None, gt=0)
    offset: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str | int | Path) else given

    @field_validator("path", mode="before")
    @classmethod
    def _locate(cls, path: object, info: ValidationInfo) -> Path:
        return _folder(path, "probe", info)


class _Switchable(Settings):
    enabled: bool = True

    @model_validator(mode="before")
    @classmethod
    def _switch_alone(cls, given: Any) -> Any:
        return {"enabled": given} if isinstance(given, bool | str) else given


class EmbeddingSettings(_Switchable):
    max_size: ByteSize = Field(ByteSize(20 * 10**9), gt=0)


class GateSettings(_Switchable):
    tolerance: float = Field(1.0, ge=0, le=100)  # points
    probe: ProbeSettings | None = None

    @field_validator("probe", mode="before")
    @classmethod
    def _none_in_words(cls, given: object) -> object:
        return None if given is False or lower_case(given) == "none" else given


class VersionSettings(Settings):
    keep: int = Field(20, ge=2)


class ServeSettings(Settings):
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8000, ge=0, le=65535)
    token: Secret | None = None
    max_requests: int = Field(256, ge=1)
    max_body: ByteSize = Field(ByteSize(64 * 2**20), gt=0)
    max_chips: int = Field(4096, ge=1)
    gpu_share: float = Field(0.15, gt=0, le=1)


class Config(Settings):
    state_dir: Path
    sources: tuple[AnySource, ...] = Field(min_length=1)
    chips: ChipSettings = ChipSettings()
    ingest: IngestSettings = IngestSettings()
    buffer: BufferSettings = BufferSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    encoder: EncoderSettings = EncoderSettings()
    train: Recipe = Recipe()
    gate: GateSettings = GateSettings()
    versions: VersionSettings = VersionSettings()
    embeddings: EmbeddingSettings = EmbeddingSettings(enabled=False)
    serve: ServeSettings = ServeSettings()
    device: DeviceName = "auto"
    checkpoint_every: Duration = CHECKPOINT_EVERY

    @property
    def input_size(self) -> int:
        """Small chips gain from upsampling: twice their size by default, up to the 224 px of pretrained models."""
        size = self.chips.size
        return self.encoder.input_size or max(size, min(max(2 * size, 64), 224))

    @field_validator("state_dir", mode="before")
    @classmethod
    def _locate(cls, path: object, info: ValidationInfo) -> Path:
        return _folder(path, "state", info)

    @field_validator("train", mode="before")
    @classmethod
    def _any_case(cls, given: Any) -> Any:
        return {key: lower_case(value) for key, value in given.items()} if isinstance(given, dict) else given

    @field_validator("encoder")
    @classmethod
    def _check_statistics(cls, encoder: EncoderSettings, info: ValidationInfo) -> EncoderSettings:
        if "chips" in info.data and not encoder.statistics_fit(len(info.data["chips"].bands)):
            raise ValueError("give both `mean` and `std`, each with one value for every band in `chips.bands`")
        return encoder

    @field_validator("sources")
    @classmethod
    def _check_distinct(cls, sources: tuple[AnySource, ...]) -> tuple[AnySource, ...]:
        if len({source.label for source in sources}) < len(sources):
            raise ValueError("two sources have the same name, or the same feed; give each its own `name`")
        return sources
