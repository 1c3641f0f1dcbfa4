"""Telling a broken file from a server that is having a bad moment."""

import re
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import TypeVar

import requests
from rasterio._err import CPLE_BaseError
from rasterio.errors import CRSError, RasterioError

from stream_cssl_connectors.errors import UnreachableSceneError, UnusableSceneError
from stream_cssl_connectors.rasters import is_remote
from stream_cssl_connectors.scene import Scene

T = TypeVar("T")

GDAL_ERRORS = (RasterioError, CRSError, CPLE_BaseError, UnicodeDecodeError)  # the last from a garbled tag
_PAUSES_BETWEEN_ATTEMPTS = (0.5, 2.0)
_PASSING_STATUS = re.compile(r"HTTP (response|error) code\b.*\b(408|429|5\d\d)\b")


def root_cause(error: BaseException) -> str:
    """rasterio's own message is often just 'Read failed'; GDAL's is further down the chain."""
    while error.__cause__:
        error = error.__cause__
    return str(error)


def read_with_retries(scene: Scene, read: Callable[[], T]) -> T:
    """Run `read`, turning GDAL's errors into one that says whether trying later can help."""
    hrefs = [band.href for band in scene.bands] + ([scene.mask.href] if scene.mask else [])
    remote = sorted(set(filter(is_remote, hrefs)))
    pauses = list(_PAUSES_BETWEEN_ATTEMPTS) if remote else []
    server_faulted = False
    while True:
        try:
            return read()
        except GDAL_ERRORS as error:
            cause = root_cause(error)
        # GDAL reports a dropped connection and a truncated file alike, so ask the server how it is.
        server_faulted = server_faulted or bool(_PASSING_STATUS.search(cause)) or not all(map(_answers, remote))
        if pauses:
            time.sleep(pauses.pop(0))
        elif server_faulted:
            raise UnreachableSceneError(f"the file server is not answering properly: {cause}")
        else:
            raise UnusableSceneError(f"a file is missing, damaged, or neither GeoTIFF nor JPEG 2000: {cause}")


def _answers(url: str) -> bool:
    try:
        with requests.get(url, headers={"Range": "bytes=0-0"}, stream=True, timeout=15) as response:
            return not is_passing_status(response.status_code)
    except requests.RequestException:
        return False


def is_passing_status(status: int) -> bool:
    return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in (
        HTTPStatus.REQUEST_TIMEOUT,
        HTTPStatus.TOO_MANY_REQUESTS,
    )
