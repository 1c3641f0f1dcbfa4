"""Listing the items of a STAC API or a static catalogue."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from pystac_client import ItemSearch

from stream_cssl_connectors.errors import FeedError
from stream_cssl_connectors.source import Announcement
from stream_cssl_connectors.stac.client import (
    BrokenDocumentError,
    Document,
    StacClient,
    absolute_href,
    is_url,
    links,
)
from stream_cssl_connectors.stac.listing import announce, announce_broken, is_wanted
from stream_cssl_connectors.stac.settings import StacSettings

_FULL_LISTING_EVERY_SECONDS = 24 * 3600
_PAGE_SIZE = 50  # Earth Search fails on a page of 100 large items
_MAX_CATALOGUE_DEPTH = 32


class StacSource:
    """Lists everything at the first poll and once a day. Between those, only what is likely to be new."""

    def __init__(self, settings: StacSettings) -> None:
        self._settings = settings
        self._client = StacClient()
        self._next_full_listing = 0.0
        self._newest: datetime | None = None
        self._item_files_read: set[str] = set()
        self._collections_seen: set[str] = set()

    def poll(self) -> Iterator[Announcement]:
        in_full = time.monotonic() >= self._next_full_listing
        if in_full:
            self._item_files_read.clear()
        href = self._root_href()
        try:
            root = self._client.fetch(href)
        except BrokenDocumentError as error:
            raise FeedError(f"{error}; check the source's `url`") from None
        if _kind(root) == "catalog" and links(root, "search"):
            yield from self._search(root, href, in_full)
        else:
            outages: list[FeedError] = []
            yield from self._walk(root, href, {href}, outages, depth=0)
            if outages:
                raise outages[0]
            self._check_a_collection_matched(href)
        if in_full:
            self._next_full_listing = time.monotonic() + _FULL_LISTING_EVERY_SECONDS

    def _root_href(self) -> str:
        url = self._settings.url
        if is_url(url) or not Path(url).is_dir():
            return url
        roots = [path for path in Path(url).iterdir() if path.name.lower() in ("catalog.json", "collection.json")]
        if not roots:
            raise FeedError(f"{url} holds no catalog.json or collection.json; point the source's `url` at a STAC file")
        return str(min(roots))

    def _search(self, root: Document, href: str, in_full: bool) -> Iterator[Announcement]:
        settings = self._settings
        since = settings.since
        if self._newest and not in_full:
            recent = self._newest - settings.look_back
            since = max(since, recent) if since else recent
        by_method = {str(link.get("method", "GET")).upper(): link["href"] for link in links(root, "search")}
        method = "POST" if "POST" in by_method else "GET"
        url = absolute_href(by_method.get(method) or next(iter(by_method.values())), href)
        search = ItemSearch(
            url,
            method=method,
            stac_io=self._client,
            limit=_PAGE_SIZE,
            collections=list(settings.collections) or None,
            bbox=settings.bbox,
            datetime=(since, settings.until) if since or settings.until else None,
        )
        for page in search.pages_as_dicts():
            yield from self._announce_all(page["features"], url)
        if in_full:
            self._check_collections_exist(root, href, set(settings.collections) - self._collections_seen)

    def _check_collections_exist(self, root: Document, href: str, names: set[str]) -> None:
        """A search for a misspelt collection succeeds, and finds nothing for ever."""
        for link in links(root, "data")[:1]:
            for name in sorted(names):
                try:
                    self._client.fetch(f"{absolute_href(link['href'], href).rstrip('/')}/{quote(name, safe='')}")
                except BrokenDocumentError:
                    raise FeedError(f"{href} has no collection {name!r}; check the source's `collections`") from None

    def _check_a_collection_matched(self, href: str) -> None:
        wanted, seen = self._settings.collections, self._collections_seen
        if wanted and seen and seen.isdisjoint(["", *wanted]):
            raise FeedError(f"{href} holds only {', '.join(sorted(seen))}; check the source's `collections`")

    def _walk(
        self, document: Document, href: str, visited: set[str], outages: list[FeedError], depth: int
    ) -> Iterator[Announcement]:
        kind = _kind(document)
        if kind == "item":
            yield from self._announce_all([document], href)
        elif kind == "items":
            for page in self._client.pages_from(document, href):
                yield from self._announce_all(page["features"], href)
        elif kind is None:
            raise BrokenDocumentError(f"{href} is not a STAC catalog, collection or item")
        elif depth > _MAX_CATALOGUE_DEPTH:
            raise BrokenDocumentError(f"{href} lies more than {_MAX_CATALOGUE_DEPTH} catalogues deep")
        else:
            for link in links(document, "child", "item", "items"):
                target = link["href"]
                try:
                    target = absolute_href(target, href)
                    if target in visited or target in self._item_files_read:
                        continue
                    visited.add(target)
                    child = self._client.fetch(target)
                    if _kind(child) == "collection" and not self._may_hold_wanted_items(child):
                        continue
                    yield from self._walk(child, target, visited, outages, depth + 1)
                    if _kind(child) == "item" and announce(child, target).acquired:
                        self._item_files_read.add(target)
                except (BrokenDocumentError, ValueError) as error:
                    yield announce_broken(target, str(error))
                except FeedError as error:
                    outages.append(error)
                    if len(outages) >= 3:
                        return

    def _may_hold_wanted_items(self, collection: Document) -> bool:
        wanted = self._settings.collections
        self._collections_seen.add(str(collection.get("id")))
        return not wanted or collection.get("id") in wanted or bool(links(collection, "child"))

    def _announce_all(self, items: list[object], base: str) -> Iterator[Announcement]:
        for item in items:
            announcement = announce(item, base)
            if isinstance(item, dict):
                self._collections_seen.add(str(item.get("collection") or ""))
            if announcement.acquired is None or is_wanted(item, announcement.acquired, self._settings):
                if announcement.acquired and announcement.acquired <= datetime.now(UTC):
                    self._newest = max(self._newest or announcement.acquired, announcement.acquired)
                yield announcement


def _kind(document: Document) -> str | None:
    """By shape, because old and hand-written files spell `type` in many ways, or leave it out."""
    if "features" in document:
        return "items"
    if "extent" in document or document.get("type") == "Collection":
        return "collection"
    if "properties" in document or "geometry" in document:
        return "item"
    return "catalog" if isinstance(document.get("links"), list) else None
