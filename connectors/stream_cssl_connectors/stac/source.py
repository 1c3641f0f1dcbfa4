"""Listing the items of a STAC API or a static catalogue."""

import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from stream_cssl_connectors.errors import FeedError
from stream_cssl_connectors.remote.hrefs import absolute_href, is_remote
from stream_cssl_connectors.source import Announcement, Source
from stream_cssl_connectors.stac.client import BrokenDocumentError, Document, StacClient, kind_of, links
from stream_cssl_connectors.stac.listing import announce, announce_broken, is_wanted
from stream_cssl_connectors.stac.searching import ApiSearch
from stream_cssl_connectors.stac.settings import StacSettings

_FULL_LISTING_EVERY_SECONDS = 24 * 3600
_MAX_CATALOGUE_DEPTH = 32


class StacSource(Source):
    """Lists everything at the first poll and once a day. Between those, only what is likely to be new."""

    def __init__(self, settings: StacSettings, whole_items: bool = False) -> None:
        self._settings, self._whole_items = settings, whole_items
        self._client = StacClient(settings)
        self._search = ApiSearch(settings, self._client)
        self._next_full_listing = 0.0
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
        if kind_of(root) == "catalog" and links(root, "search"):
            for items in self._search.pages(root, href, in_full):
                yield from self._announce_all(items, self._search.url)
            if in_full:
                self._check_collections_exist(root, href, set(self._settings.collections) - self._collections_seen)
        else:
            outages: list[FeedError] = []
            yield from self._walk(root, href, {href}, outages, depth=0)
            if outages:
                raise outages[-1]
            self._check_a_collection_matched(href)
        if in_full:
            self._next_full_listing = time.monotonic() + _FULL_LISTING_EVERY_SECONDS

    def close(self) -> None:
        self._client.session.close()

    def _root_href(self) -> str:
        url = self._settings.url
        if is_remote(url) or not Path(url).is_dir():
            return url
        roots = [path for path in Path(url).iterdir() if path.name.lower() in ("catalog.json", "collection.json")]
        if not roots:
            raise FeedError(f"{url} holds no catalog.json or collection.json; point the source's `url` at a STAC file")
        return str(min(roots))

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
        kind = kind_of(document)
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
                    target = absolute_href(target, href, self._settings.readable_folders)
                    if target in visited or target in self._item_files_read:
                        continue
                    visited.add(target)
                    child = self._client.fetch(target)
                    if kind_of(child) == "collection" and not self._may_hold_wanted_items(child):
                        continue
                    yield from self._walk(child, target, visited, outages, depth + 1)
                    if kind_of(child) == "item" and announce(child, target, self._settings).acquired:
                        self._item_files_read.add(target)
                except (BrokenDocumentError, ValueError) as error:
                    yield announce_broken(target, str(error))
                except FeedError as error:
                    outages.append(error)
                    if len(outages) >= 3 or error.retry_after:
                        return

    def _may_hold_wanted_items(self, collection: Document) -> bool:
        wanted = self._settings.collections
        self._collections_seen.add(str(collection.get("id")))
        return not wanted or collection.get("id") in wanted or bool(links(collection, "child"))

    def _announce_all(self, items: list[object], base: str) -> Iterator[Announcement]:
        for item in items:
            announcement = announce(item, base, self._settings, self._whole_items)
            if isinstance(item, dict):
                self._collections_seen.add(str(item.get("collection") or ""))
            if announcement.acquired is None or is_wanted(item, announcement.acquired, self._settings):
                yield announcement
