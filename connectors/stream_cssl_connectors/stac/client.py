"""pystac-client's transport, with the timeouts, retries and paging that an unattended reader needs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import url2pathname

import requests
from pystac_client.stac_api_io import StacApiIO
from urllib3 import Retry

from stream_cssl_connectors.errors import FeedError
from stream_cssl_connectors.faults import is_passing_status

Document = dict[str, Any]

MAX_DOCUMENT_BYTES = 256 * 2**20
_MAX_EMPTY_PAGES = 100
_TIMEOUT_SECONDS = (10, 60)


class BrokenDocumentError(FeedError):
    """The document is missing or malformed, as opposed to out of reach."""


def is_url(href: str) -> bool:
    return urlsplit(href).scheme in ("http", "https")


def absolute_href(href: str, base: str) -> str:
    """Resolve a link. Raises ValueError for what we cannot read, or a remote feed must not make us read."""
    href = href.strip()
    parts = urlsplit(urljoin(base, href) if is_url(base) else href)
    if parts.scheme in ("http", "https"):
        return parts.geturl()
    if parts.scheme not in ("", "file"):
        raise ValueError(f"{parts.scheme}:// links cannot be read; use a feed with http(s) links")
    if is_url(base):
        raise ValueError("a remote feed may not name local files")
    path = Path(base).parent / (url2pathname(parts.path) if parts.scheme else href.replace("\\", "/"))
    if not path.exists():
        path = Path(unquote(str(path)))
    path = path.resolve()
    if str(path).startswith("/vsi"):
        raise ValueError("GDAL's /vsi paths cannot be read; use a plain path or an http(s) URL")
    return str(path)


def links(document: Document, *relations: str) -> list[Document]:
    listed = document.get("links")
    return [
        link
        for link in (listed if isinstance(listed, list) else [])
        if isinstance(link, dict) and link.get("rel") in relations and isinstance(link.get("href"), str)
    ]


class StacClient(StacApiIO):
    def __init__(self) -> None:
        retry = Retry(
            total=3,
            backoff_factor=0.5,
            allowed_methods=None,  # a search is a POST, and safe to repeat
            status_forcelist=(408, 429, 500, 502, 503, 504),
            raise_on_status=False,
            retry_after_max=120,
        )
        super().__init__(max_retries=retry)

    def fetch(self, href: str, method: str = "GET", parameters: Document | None = None) -> Document:
        try:
            content = self._download(href, method, parameters) if is_url(href) else _read_file(Path(href))
            document = json.loads(content)
        except (requests.RequestException, OSError) as error:
            raise FeedError(f"cannot read {href}: {error}") from None
        except (ValueError, RecursionError) as error:
            raise BrokenDocumentError(f"{href} is not valid JSON ({error})") from None
        if not isinstance(document, dict):
            raise BrokenDocumentError(f"{href} is not a STAC document")
        return document

    def _download(self, url: str, method: str, parameters: Document | None) -> bytes:
        body, query = (parameters, None) if method == "POST" else (None, parameters)
        with self.session.request(method, url, query, json=body, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            if not response.ok:
                error = FeedError if is_passing_status(response.status_code) else BrokenDocumentError
                raise error(f"{url} answered {response.status_code} {response.reason}")
            content = bytearray()
            for piece in response.iter_content(2**20):
                content += piece
                _check_size(url, len(content))
            return bytes(content)

    def get_pages(self, url: str, method: str | None = None, parameters: Document | None = None) -> Iterator[Document]:
        return self.pages_from(self.fetch(url, method or "GET", parameters), url, parameters)

    def pages_from(self, page: Document, url: str, parameters: Document | None = None) -> Iterator[Document]:
        """Follow `next` links, past empty pages, and notice a loop."""
        requested = set()
        empty_pages = 0
        while True:
            if not isinstance(page.get("features"), list):
                raise FeedError(f"{url} answered with something other than a list of items")
            empty_pages = 0 if page["features"] else empty_pages + 1
            if page["features"]:
                yield page
            if not (following := links(page, "next")):
                return
            link = following[0]
            method = str(link.get("method", "GET")).upper()
            body = {**((parameters or {}) if link.get("merge") else {}), **(link.get("body") or {})}
            request = json.dumps([link["href"], body], sort_keys=True)
            if request in requested or empty_pages > _MAX_EMPTY_PAGES:
                raise FeedError(f"the pages of {url} go round in a loop; items past it could not be listed")
            requested.add(request)
            url = absolute_href(link["href"], url)
            page = self.fetch(url, "POST", body) if method == "POST" else self.fetch(url)


def _read_file(path: Path) -> bytes:
    if not path.is_file():
        raise BrokenDocumentError(f"there is no file at {path}")
    _check_size(str(path), path.stat().st_size)
    return path.read_bytes()


def _check_size(href: str, size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise BrokenDocumentError(f"{href} is larger than {MAX_DOCUMENT_BYTES // 2**20} MiB; split it")
