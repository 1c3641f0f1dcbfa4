"""Telling a broken file from a server that is having a bad moment."""

import re
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from rasterio._err import CPLE_BaseError
from rasterio.errors import CRSError, RasterioError

from stream_cssl_connectors.errors import FeedError, UnreachableSceneError, UnusableSceneError, printable
from stream_cssl_connectors.rasters import RasterFiles
from stream_cssl_connectors.remote.access import Access, explain_refusal
from stream_cssl_connectors.remote.settings import AccessSettings
from stream_cssl_connectors.remote.signing import forget_tokens

T = TypeVar("T")

GDAL_ERRORS = (RasterioError, CRSError, CPLE_BaseError, UnicodeDecodeError)  # the last from a garbled tag
_PAUSES_BETWEEN_ATTEMPTS = (0.5, 2.0)
_PASSING_FAULT = re.compile(r"(HTTP (response|error) code\b.*|response_code=)\b(0|408|429|5\d\d)\b|CURL error")


def _chain(error: BaseException | None) -> Iterator[str]:
    while error:
        yield str(error)
        error = error.__cause__


def root_cause(error: BaseException) -> str:
    """rasterio's own message is often just 'Read failed'; GDAL's is further down the chain."""
    return list(_chain(error))[-1]


def read_with_retries(settings: AccessSettings, read: Callable[[RasterFiles], T]) -> T:
    """Run `read`, turning what goes wrong into an error that says whether trying later can help."""
    try:
        return _read(Access(settings), read)
    except FeedError as error:
        raise UnreachableSceneError(str(error), error.retry_after) from None


def _read(access: Access, read: Callable[[RasterFiles], T]) -> T:
    pauses = list(_PAUSES_BETWEEN_ATTEMPTS)
    server_faulted, causes = False, set()
    while True:
        files = RasterFiles(access)
        try:
            with files:
                return read(files)
        except GDAL_ERRORS as error:
            cause = root_cause(error)
            # A damaged file fails in the same place each time.
            causes.add(printable(cause))
            server_faulted = server_faulted or len(causes) > 1 or any(map(_PASSING_FAULT.search, _chain(error)))
        # GDAL reports a dropped connection and a truncated file alike, so ask the server how it is.
        refusal, wait = None, 0.0
        for href in reversed(files.remote_hrefs):
            answer = access.probe_in_depth(href)
            if answer.is_passing_fault:
                server_faulted, cause, wait = True, f"{href} answered {answer.text}", answer.retry_after
                break
            if refusal := explain_refusal(href, answer):
                forget_tokens()
                break
        if files.remote_hrefs and pauses and wait <= max(_PAUSES_BETWEEN_ATTEMPTS):
            time.sleep(max(pauses.pop(0), wait))
        elif server_faulted and not refusal:
            raise UnreachableSceneError(f"the file server is not answering properly: {cause}", wait)
        else:
            raise UnusableSceneError(refusal or f"a file is missing, damaged, or in a format that is not read: {cause}")
