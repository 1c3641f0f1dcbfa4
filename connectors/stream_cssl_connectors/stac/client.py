"""pystac-client's transport, with the timeouts, retries and paging that an unattended reader needs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pystac_client.stac_api_io import StacApiIO

from stream_cssl_connectors.errors import FeedError, UnusableSceneError
from stream_cssl_connectors.remote.access import Access
from stream_cssl_connectors.remote.hrefs import ANYWHERE, absolute_href, is_remote, is_s3
from stream_cssl_connectors.remote.http import (
    NETWORK_ERRORS,
    TIMEOUT_SECONDS,
    GuardedSession,
    is_passing_status,
    read_body,
    retry_after,
)
from stream_cssl_connectors.remote.settings import AccessSettings

Document = dict[str, Any]

MAX_DOCUMENT_BYTES = 256 * 2**20
_MAX_EMPTY_PAGES = 100


class BrokenDocumentError(FeedError):
    """The document is missing or malformed, as opposed to out of reach."""


def links(document: Document, *relations: str) -> list[Document]:
    listed = document.get("links")
    return [
        link
        for link in (listed if isinstance(listed, list) else [])
        if isinstance(link, dict) and link.get("rel") in relations and isinstance(link.get("href"), str)
    ]


def kind_of(document: Document) -> str | None:
    """By shape, because old and hand-written files spell `type` in many ways, or leave it out."""
    if "features" in document:
        return "items"
    if "extent" in document or document.get("type") == "Collection":
        return "collection"
    if "properties" in document or "geometry" in document:
        return "item"
    return "catalog" if isinstance(document.get("links"), list) else None


class StacClient(StacApiIO):
    def __init__(self, settings: AccessSettings) -> None:
        super().__init__()
        self._settings = settings
        self.session = GuardedSession(settings, retries=3)

    def fetch(self, href: str, method: str = "GET", parameters: Document | None = None) -> Document:
        try:
            if is_s3(href):
                content = self._get_object(href)
            else:
                content = self._download(href, method, parameters) if is_remote(href) else _read_file(Path(href))
            _check_size(href, len(content))
            document = json.loads(content)
        except UnusableSceneError as error:
            raise BrokenDocumentError(str(error)) from None
        except (*NETWORK_ERRORS, OSError) as error:
            raise FeedError(f"cannot read {href}: {error}") from None
        except (ValueError, RecursionError) as error:
            raise BrokenDocumentError(f"{href} is not valid JSON ({error})") from None
        if not isinstance(document, dict):
            raise BrokenDocumentError(f"{href} is not a STAC document")
        return document

    def _download(self, url: str, method: str, parameters: Document | None) -> bytes:
        body, query = (parameters, None) if method == "POST" else (None, parameters)
        with self.session.request(method, url, query, json=body, stream=True, timeout=TIMEOUT_SECONDS) as response:
            if response.ok:
                return read_body(response, MAX_DOCUMENT_BYTES)
            problem = f"{url} answered {response.status_code} {response.reason}"
            if is_passing_status(response.status_code):
                raise FeedError(problem, retry_after(response))
            needs_login = response.status_code in (401, 403)
            raise BrokenDocumentError(problem + "; its host may need an entry under `tokens`" * needs_login)

    def _get_object(self, href: str) -> bytes:
        self._settings.check_host(href)
        answer, content = Access(self._settings).s3.get(href, MAX_DOCUMENT_BYTES + 1)
        if not content:
            raise (FeedError if answer.is_passing_fault else BrokenDocumentError)(f"{href} answered {answer.text}")
        return content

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
            try:
                url = absolute_href(link["href"], url, ANYWHERE)
            except ValueError as error:
                raise FeedError(f"the next page of {url} cannot be read: {error}") from None
            page = self.fetch(url, "POST", body) if method == "POST" else self.fetch(url)


def _read_file(path: Path) -> bytes:
    if not path.is_file():
        raise BrokenDocumentError(f"there is no file at {path}")
    _check_size(str(path), path.stat().st_size)
    return path.read_bytes()


def _check_size(href: str, size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise BrokenDocumentError(f"{href} is larger than {MAX_DOCUMENT_BYTES // 2**20} MiB; split it")
