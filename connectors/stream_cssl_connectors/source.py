"""What the daemon asks of a source."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Annotated, Protocol

from pydantic import Field, StringConstraints

from stream_cssl_connectors.scene import Scene
from stream_cssl_connectors.settings import AnyCase, BandName, Duration, Settings


@dataclass(frozen=True)
class Announcement:
    """A scene that a feed offers. `payload` is all that `describe` needs, so it can wait in the ledger."""

    key: str
    item: str
    acquired: datetime | None
    payload: bytes


class Source(Protocol):
    def poll(self) -> Iterator[Announcement]:
        """List what may be new; the first poll lists everything. Raises FeedError after yielding all that it could.

        Repeats are harmless. What is malformed has no time, and is announced at every poll until it is mended.
        """


class AssetChoice(Settings):
    asset: str
    band: int = Field(1, ge=1)


class SourceSettings(Settings):
    """Settings that every kind of source has. Readers get a copy, so it holds no connection."""

    name: Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,64}$")] | None = None
    poll_every: Duration = timedelta(minutes=1)
    assets: dict[BandName, str | AssetChoice] = Field(default_factory=dict)
    scale: float | None = Field(None, gt=0)
    offset: float | None = None
    nodata: float | None = None
    unit: Annotated[str, AnyCase] | None = None

    @property
    def label(self) -> str:
        """The source's name in the ledger, the logs and the metrics."""
        kind, *identity = self.identity()
        return self.name or f"{kind}-{sha256(repr(identity).encode()).hexdigest()[:6]}"

    def selection(self) -> dict[str, object]:
        """The settings that decide which scenes are wanted: those that this kind of source adds."""
        return self.model_dump(exclude=set(SourceSettings.model_fields))

    @abstractmethod
    def identity(self) -> Sequence[str]:
        """The kind of source, then whatever tells this feed from another of its kind."""

    @abstractmethod
    def open(self) -> Source: ...

    @abstractmethod
    def describe(self, payload: bytes, bands: Sequence[str]) -> Scene:
        """Resolve an announcement to files and rules, or raise UnusableSceneError."""
