"""Setting types that the sources and the daemon share."""

import re
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationInfo

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(r"(\d+(?:\.\d+)?)\s*(s|sec|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?)")
_YEAR_FIRST_DATE = re.compile(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})(?!\d)")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def parse_time(value: object) -> datetime:
    """Read a date or a time that starts with its year. One without a zone is in UTC."""
    text = _YEAR_FIRST_DATE.sub(lambda day: "{}-{:0>2}-{:0>2}".format(*day.groups()), str(value).strip().upper())
    try:
        moment = datetime.fromisoformat(text.removesuffix(" UTC"))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError(f"{str(value)!r} is not a year-first date; write it like 2026-01-31") from None


def _parse_end_time(value: object) -> datetime:
    names_whole_day = len(str(value).strip()) <= len(str(date.min))
    return parse_time(value) + (timedelta(days=1, microseconds=-1) if names_whole_day else timedelta())


def _parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    if re.fullmatch(r"[\d. ]+M", str(value).strip()):
        raise ValueError(f"{str(value)!r} could be minutes or months; write it like 5m or 30d")
    if match := _DURATION.fullmatch(str(value).strip().lower()):
        return timedelta(seconds=min(float(match[1]) * _SECONDS[match[2][0]], 1e12))
    raise ValueError(f"{str(value)!r} is not a duration; give a number and a unit, like 30s, 5m, 12h or 7d")


def _parse_list(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def resolve_path(path: str | Path, info: ValidationInfo) -> Path:
    """Relative paths start at the config file's folder, which the validation context names."""
    folder: Path = (info.context or {}).get("folder", Path())
    return (folder / Path(path).expanduser()).resolve()


def _distinct(bands: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(bands)) < len(bands):
        raise ValueError("a band is listed twice; name each band once")
    return bands


StartTime = Annotated[datetime, BeforeValidator(parse_time)]
EndTime = Annotated[datetime, BeforeValidator(_parse_end_time)]
Duration = Annotated[timedelta, BeforeValidator(_parse_duration), Field(gt=timedelta())]
CommaSeparated = BeforeValidator(_parse_list)
LocalPath = Annotated[Path, AfterValidator(resolve_path)]
AnyCase = BeforeValidator(lower_case)
BandName = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1, max_length=64)]
BandNames = Annotated[
    tuple[BandName, ...], Field(min_length=1, max_length=256), CommaSeparated, AfterValidator(_distinct)
]


class ChipSettings(Settings):
    bands: BandNames = ("red", "green", "blue")
    size: int = Field(64, ge=8, le=1024)
    resolution: float | None = Field(None, ge=0.01, le=100_000)
    min_clear: float = Field(0.9, ge=0, le=1)
    max_per_scene: int = Field(1024, ge=1)
    seed: int = 0
