"""What the daemon asks of a source. Other packages build on this module."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field, StringConstraints, ValidationInfo, field_validator, model_validator

from stream_cssl_connectors.area import Area, Bbox
from stream_cssl_connectors.remote.settings import AccessSettings
from stream_cssl_connectors.scene import Scene
from stream_cssl_connectors.settings import AnyCase, BandName, CommaSeparated, Duration, Settings, resolve_path

if TYPE_CHECKING:
    from stream_cssl_connectors.rasters import RasterFiles


@dataclass(frozen=True)
class Announcement:
    """A scene that a feed offers. `payload` is all that `describe` needs, so it can wait in the ledger."""

    key: str  # a key that the ledger knows is not read again
    item: str  # its name for people
    acquired: datetime | None
    payload: bytes
    supersedes: bool = False  # takes the quarantined scenes of the same name out of the quarantine


@dataclass(frozen=True)
class Listener:
    """Who is asking. The defaults are those of `check`, which must leave no trace on the feed."""

    state_id: str | None = None  # the same for the life of a state directory
    unread: Callable[[], int] = lambda: 0  # this source's scenes that wait for their first read
    report_gap: Callable[[str], None] = lambda problem: None  # the feed lost or rewound something


class Source(ABC):
    """Polled on a thread of its own, so it may block."""

    drained = True  # False asks for another poll at once
    lag: int | None = None  # how much the feed holds that has not been announced yet

    @abstractmethod
    def poll(self) -> Iterator[Announcement]:
        """Announce what may be new. Raises FeedError after yielding all that it could. Repeats are harmless.

        Unless the source is a stream, its first poll announces everything, and what is malformed has no time and is
        announced at every poll until it is mended.
        """

    def acknowledge(self) -> None:  # noqa: B027
        """Called after a poll without error, once all that it announced is safely on disk."""

    def close(self) -> None:  # noqa: B027
        """Called when ingest stops."""


class AssetChoice(Settings):
    asset: str | None = None
    band: int | None = Field(None, ge=1)
    scale: float | None = Field(None, gt=0)
    offset: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, given: Any) -> Any:
        return {"asset": given} if isinstance(given, str) else {"band": given} if isinstance(given, int) else given


class SourceSettings(AccessSettings):
    """Settings that every kind of source has. Readers get a copy, so it holds no connection."""

    # A stream announces a scene once, so the ledger has the only copy, and keeps the stream's order.
    is_stream: ClassVar[bool] = False

    type: Annotated[str, AnyCase]
    name: Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,64}$")] | None = None
    poll_every: Duration = timedelta(minutes=1)
    max_readers: int | None = Field(None, ge=1)
    bbox: Annotated[Bbox, CommaSeparated] | None = None
    area: Area | None = None
    platform: Annotated[str, AnyCase] | None = None
    assets: dict[BandName, AssetChoice] = Field(default_factory=dict)
    file_bands: Annotated[tuple[BandName, ...], CommaSeparated] = ()
    alternate: str | None = None
    use_mask: bool = True
    scale: float | None = Field(None, gt=0)
    offset: float | None = None
    nodata: float | None = None
    unit: Annotated[str, AnyCase] | None = None

    @field_validator("bbox")
    @classmethod
    def _check_bbox(cls, bbox: Bbox | None) -> Bbox | None:
        if bbox and not (abs(bbox[0]) <= 180 and abs(bbox[2]) <= 180 and -90 <= bbox[1] < bbox[3] <= 90):
            raise ValueError("give [west, south, east, north] in degrees, with south below north")
        return bbox

    @field_validator("area", mode="before")
    @classmethod
    def _read_area(cls, given: Any, info: ValidationInfo) -> Area | None:
        if given is None:
            return None
        if info.data.get("bbox"):
            raise ValueError("give `area` or `bbox`, not both")
        if not isinstance(given, str | Path | dict):
            raise ValueError("give a GeoJSON file or geometry; four numbers belong in `bbox`")
        from stream_cssl_connectors.geojson import read_area  # keeps numpy out of most commands

        return read_area(given if isinstance(given, dict) else resolve_path(given, info))

    @model_validator(mode="after")
    def _check_assets(self) -> Self:
        if self.file_bands and any(choice.band for choice in self.assets.values()):
            raise ValueError("`file_bands` and a `band` under `assets` both number the bands; keep one")
        return self

    @property
    def region(self) -> Area | None:
        return self.area or (Area(self.bbox) if self.bbox else None)

    @property
    def readable_folders(self) -> Sequence[Path]:
        """Where the feed's links may name local files."""
        return ()

    @property
    def label(self) -> str:
        """The source's name in the ledger, the logs and the metrics."""
        return self.name or f"{self.type}-{sha256(repr(list(self.identity())).encode()).hexdigest()[:6]}"

    def selection(self) -> dict[str, object]:
        """The settings that decide which scenes are wanted: the area, and those that this kind of source adds."""
        return self.model_dump(exclude=set(SourceSettings.model_fields) - {"bbox", "area"}, exclude_defaults=True)

    @abstractmethod
    def identity(self) -> Sequence[str]:
        """What tells this feed from another of its kind."""

    @abstractmethod
    def open(self, listener: Listener) -> Source:
        """Must not wait for the network; that is the first poll's job."""

    @abstractmethod
    def describe(self, payload: bytes, bands: Sequence[str], files: "RasterFiles") -> Scene:
        """Resolve an announcement to files and rules, or raise UnusableSceneError. Runs in a reader process."""
