"""HTTP with the retries and deadlines that an unattended reader needs, and with each token kept to its host."""

import time
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from stream_cssl_connectors.errors import FeedError, UnusableSceneError
from stream_cssl_connectors.remote.settings import AccessSettings

NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)
TIMEOUT_SECONDS = (10, 60)  # to connect, and between bytes
_DOWNLOAD_SECONDS = 600
_LONGEST_WAIT_IN_PLACE_SECONDS = 10
_LONGEST_RETRY_AFTER_SECONDS = 6 * 3600


def is_passing_status(status: int) -> bool:
    return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in (
        HTTPStatus.REQUEST_TIMEOUT,
        HTTPStatus.TOO_MANY_REQUESTS,
    )


@dataclass(frozen=True)
class Answer:
    """What a server says when asked for a part of a file."""

    status: int | None  # None if it says nothing
    text: str
    version: str = ""  # changes with the file
    file_size: int = 0
    is_web_page: bool = False
    retry_after: float = 0

    @property
    def is_passing_fault(self) -> bool:
        return self.status is None or is_passing_status(self.status)


def size_in(content_range: str) -> int:
    total = content_range.rpartition("/")[2]
    return int(total) if total.isdecimal() else 0


def retry_after(response: requests.Response | urllib3.BaseHTTPResponse) -> float:
    try:
        parser = urllib3.Retry(retry_after_max=_LONGEST_RETRY_AFTER_SECONDS)
        return parser.parse_retry_after(response.headers.get("Retry-After", "0"))
    except urllib3.exceptions.InvalidHeader:
        return 0


class _Retry(urllib3.Retry):
    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float | None:
        """A long wait is left to the caller, who has other things to do meanwhile."""
        seconds = retry_after(response)
        if seconds > _LONGEST_WAIT_IN_PLACE_SECONDS:
            raise FeedError(f"the server answered {response.status}, and asks for a pause of {seconds:.0f} s", seconds)
        return seconds


class GuardedSession(requests.Session):
    def __init__(self, settings: AccessSettings, retries: int) -> None:
        super().__init__()
        self._settings = settings
        retry = _Retry(
            total=retries,
            backoff_factor=0.5,
            allowed_methods=None,  # a search is a POST, and safe to repeat
            status_forcelist=(408, 429, 500, 502, 503, 504),
            raise_on_status=False,
        )
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(max_retries=retry))

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Every redirect passes here too."""
        url = str(request.url)
        if not url.startswith(("http://", "https://")):
            raise UnusableSceneError("the server redirects to something other than an http(s) URL")
        self._settings.check_host(url)
        if token := self._settings.token_for(url):
            request.headers["Authorization"] = f"Bearer {token}"
        return super().send(request, **options)


def read_body(response: requests.Response, max_bytes: int) -> bytes:
    """At most a piece more than `max_bytes`. A server that trickles meets a deadline."""
    content, deadline = bytearray(), time.monotonic() + _DOWNLOAD_SECONDS
    while len(content) <= max_bytes and (piece := response.raw.read1(2**20, decode_content=True)):
        content += piece
        if time.monotonic() > deadline:
            raise requests.Timeout(f"the answer took more than {_DOWNLOAD_SECONDS} s")
    return bytes(content)
