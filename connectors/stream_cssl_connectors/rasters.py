"""Opening rasters safely."""

import math
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Any, Self

import rasterio
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader, MemoryFile
from rasterio.session import DummySession

from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.remote.hrefs import is_remote, is_s3

if TYPE_CHECKING:
    from stream_cssl_connectors.remote.access import Access

# Formats that cannot point at other files, as a VRT named .tif can.
_REMOTE_DRIVERS = ["GTiff", "JP2OpenJPEG"]
_LOCAL_DRIVERS = [*_REMOTE_DRIVERS, "PNG", "JPEG"]
_MAX_TILE_BYTES = 2**30
_MAX_PICTURE_PIXELS = 2**28

_GDAL_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_CACHEMAX": 80 * 2**20,
    # Without this a failed open is remembered, and a retry sends no request.
    "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/:/vsis3/",
    "GDAL_HTTP_CONNECTTIMEOUT": 15,
    "GDAL_HTTP_LOW_SPEED_TIME": 30,
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1000,
    # A scene takes hundreds of requests, and one hiccup should not cost them all. A 429 is ours to wait out.
    "GDAL_HTTP_MAX_RETRY": 2,
    "GDAL_HTTP_RETRY_DELAY": 0.1,
    "GDAL_HTTP_RETRY_CODES": "500,502,503,504",
    "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": True,
    # The JPEG 2000 driver would otherwise open a connection a core.
    "GDAL_NUM_THREADS": 1,
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,
    # The one-pass PNG decoder returns a truncated image without complaint.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
}
# Local files may have world files and .aux.xml beside them.
_WITH_SIDECARS = {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"}


class RasterFiles(ExitStack):
    """Sets GDAL up, opens each file once, and closes them all. Without `access`, it opens nothing remote."""

    def __init__(self, access: "Access | None" = None) -> None:
        super().__init__()
        self._access = access
        self.held: dict[str, bytes] = {}
        self._files: dict[tuple[str, int | None], DatasetReader] = {}
        self._threads: dict[str, ThreadPoolExecutor] = {}
        self._locations: dict[str, tuple[str, dict[str, str]]] = {}

    def __enter__(self) -> Self:
        self.enter_context(rasterio.Env(session=DummySession(), **_GDAL_OPTIONS))
        return self

    @property
    def access(self) -> "Access":
        assert self._access is not None
        return self._access

    @property
    def remote_hrefs(self) -> list[str]:
        return list(filter(is_remote, self._locations))

    def hold(self, content: bytes, name: str) -> str:
        """An href for a raster that is in memory."""
        href = str(self.enter_context(MemoryFile(content, filename=name)).name)
        self.held[href] = content
        return href

    def open(self, href: str, overview: int | None = None) -> DatasetReader:
        if (href, overview) not in self._files:
            path, options = self._locate(href)
            level = {} if overview is None else {"overview_level": overview}
            drivers = _REMOTE_DRIVERS if is_remote(href) else _LOCAL_DRIVERS
            # GDAL ties a token to the file that it opens, so no other file's host sees it.
            with (
                rasterio.Env(session=DummySession(), **options) if options else nullcontext(),
                warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            ):
                file = self.enter_context(DatasetReader(path, driver=drivers, **level))
            _check_limits(file, href)
            self._files[href, overview] = file
        return self._files[href, overview]

    def thread_for(self, href: str) -> ThreadPoolExecutor | None:
        """A remote file gets one, and so a connection of its own, unless its source limits connections."""
        if not is_remote(href) or getattr(self.access.settings, "max_readers", None):
            return None
        if href not in self._threads:
            self._threads[href] = ThreadPoolExecutor(1, initializer=_set_up_gdal, initargs=(rasterio.env.getenv(),))
        return self._threads[href]

    def __exit__(self, *error: Any) -> bool:
        for thread in self._threads.values():  # before their files close
            thread.shutdown(cancel_futures=True)
        return bool(super().__exit__(*error))

    def _locate(self, href: str) -> tuple[str, dict[str, str]]:
        if href not in self._locations:
            if is_remote(href):
                self._locations[href] = self.access.locate(href)
            else:
                self._locations[href] = href, {} if href.startswith("/vsimem/") else _WITH_SIDECARS
            if is_s3(href):
                rasterio.env.setenv(**self.access.s3.gdal_options())
        return self._locations[href]


def _set_up_gdal(options: dict[str, Any]) -> None:
    """For the rest of this thread's life."""
    rasterio.Env(session=DummySession()).__enter__()
    rasterio.env.setenv(**options)


def _check_limits(file: DatasetReader, href: str) -> None:
    if file.tags(ns="OVERVIEWS"):
        raise UnusableSceneError(f"{href} points to another file for its overviews; rewrite it as a COG")
    if math.prod(file.block_shapes[0]) * file.count > _MAX_TILE_BYTES // 4:
        raise UnusableSceneError(f"{href} is stored in pieces too large to decode; rewrite it as a COG")
    if file.driver not in _REMOTE_DRIVERS and file.width * file.height > _MAX_PICTURE_PIXELS:
        raise UnusableSceneError(f"{href} has more than {_MAX_PICTURE_PIXELS:,} pixels; rewrite it as a COG")
