"""The `type: folder` entry of a config."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from stream_cssl_connectors.scene import Scene
from stream_cssl_connectors.settings import Duration, LocalPath
from stream_cssl_connectors.source import Listener, Source, SourceSettings

if TYPE_CHECKING:
    from stream_cssl_connectors.rasters import RasterFiles


class FolderSettings(SourceSettings):
    path: LocalPath
    settle: Duration = timedelta(seconds=5)
    group_bands: bool = True
    poll_every: Duration = timedelta(seconds=5)

    def identity(self) -> Sequence[str]:
        return [str(self.path)]

    def open(self, listener: Listener) -> Source:
        from stream_cssl_connectors.folder.source import FolderSource

        return FolderSource(self)

    def describe(self, payload: bytes, bands: Sequence[str], files: "RasterFiles") -> Scene:
        from stream_cssl_connectors.folder.scenes import describe_arrival

        return describe_arrival(payload, bands, self, files)
