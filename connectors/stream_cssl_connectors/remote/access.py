"""One source's way to its remote files."""

from functools import cached_property
from http import HTTPStatus
from typing import TYPE_CHECKING
from urllib.parse import quote

import requests

from stream_cssl_connectors.errors import UnreachableSceneError, UnusableSceneError
from stream_cssl_connectors.remote.hrefs import is_s3
from stream_cssl_connectors.remote.http import NETWORK_ERRORS, Answer, GuardedSession, read_body, retry_after, size_in
from stream_cssl_connectors.remote.settings import AccessSettings
from stream_cssl_connectors.remote.signing import signed

if TYPE_CHECKING:
    from stream_cssl_connectors.remote.s3 import S3

_LEFT_UNQUOTED = "%/:?#[]@!$&'()*+,;="  # home-made catalogues leave spaces and accents in links, which curl refuses
_PROBE_SECONDS = 15
_DEEP_PROBE_BYTES = 2**18
_DENIED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


class Access:
    def __init__(self, settings: AccessSettings) -> None:
        self.settings = settings

    @cached_property
    def s3(self) -> "S3":
        from stream_cssl_connectors.remote.s3 import S3  # botocore is slow to import

        return S3(self.settings.s3)

    def locate(self, href: str) -> tuple[str, dict[str, str]]:
        """The path that GDAL should open, and the options to open it with."""
        settings = self.settings
        settings.check_host(href)
        if is_s3(href):
            return f"/vsis3/{href.removeprefix('s3://')}", {}
        url, options = self._signed(href), {}
        if settings.allowed_hosts is not None or settings.token_for(url):
            # Redirects are followed here, where each hop is checked and gets only its own token.
            answer, last_url = self._ask(url)
            if answer.is_passing_fault:
                raise UnreachableSceneError(f"{href} answered {answer.text}", answer.retry_after)
            if answer.status != HTTPStatus.PARTIAL_CONTENT and (refusal := explain_refusal(href, answer)):
                raise UnusableSceneError(refusal)
            if last_url != requests.utils.requote_uri(url):
                url, options = last_url, {"CPL_VSIL_CURL_USE_HEAD": "NO"}  # a signed URL is signed for GET alone
        if token := settings.token_for(url):
            options |= {"GDAL_HTTP_AUTH": "BEARER", "GDAL_HTTP_BEARER": token}
        return f"/vsicurl/{quote(url, _LEFT_UNQUOTED)}", options

    def probe(self, href: str, start: int = 0, count: int = 1) -> Answer:
        self.settings.check_host(href)
        return self.s3.get(href, count, start)[0] if is_s3(href) else self._ask(self._signed(href), start, count)[0]

    def probe_in_depth(self, href: str) -> Answer:
        """A cache or an overloaded server may still give a file's first byte when it no longer gives its pixels."""
        answer = self.probe(href)
        return self.probe(href, answer.file_size // 2, _DEEP_PROBE_BYTES) if answer.file_size else answer

    def _signed(self, url: str) -> str:
        signer = self.settings.signer_for(url)
        return signed(url, signer) if signer else url

    def _ask(self, url: str, start: int = 0, count: int = 1) -> tuple[Answer, str]:
        span = {"Range": f"bytes={start}-{start + count - 1}", "Accept-Encoding": "identity"}
        try:
            with (
                GuardedSession(self.settings, retries=0) as session,
                session.get(url, headers=span, stream=True, timeout=_PROBE_SECONDS) as response,
            ):
                headers, status = response.headers, response.status_code
                version = " ".join(headers.get(name, "") for name in ("ETag", "Last-Modified", "Content-Range"))
                is_web_page = "html" in headers.get("Content-Type", "")
                text, size = f"{status} {response.reason}", size_in(headers.get("Content-Range", ""))
                if status == HTTPStatus.PARTIAL_CONTENT:
                    read_body(response, count)
                return Answer(status, text, version, size, is_web_page, retry_after(response)), response.url
        except requests.TooManyRedirects:
            return Answer(HTTPStatus.UNAUTHORIZED, "with endless redirects, as a login does"), url
        except NETWORK_ERRORS as error:
            return Answer(None, f"nothing ({type(error).__name__})"), url


def explain_refusal(href: str, answer: Answer) -> str | None:
    """Why a server that is up will not give this file, with the remedy. None if it will."""
    problem, status = f"{href} answered {answer.text}", answer.status or 0
    if status in _DENIED and is_s3(href):
        return f"{problem}; check the source's `s3` credentials, or set `s3.requester_pays` if the bucket charges"
    if status in (*_DENIED, HTTPStatus.CONFLICT) and ".blob.core.windows.net/" in href:
        return f"{problem}; for Planetary Computer's files set `signing: true` on the source"
    if status in _DENIED:
        return f"{problem}; give its host a valid token under the source's `tokens`"
    if status >= HTTPStatus.BAD_REQUEST:
        return f"{problem}; once the file is there, use `quarantine retry`"
    if answer.is_web_page:
        return f"{href} is a web page, perhaps a login; give its host a token under the source's `tokens`"
    if status == HTTPStatus.OK:
        return f"the server of {href} ignores range requests; serve the files with one that has them, such as nginx"
    return None
