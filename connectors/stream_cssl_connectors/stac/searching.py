"""Asking a STAC API for what is new, without trusting it to sort, filter or page."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from pystac_client import ItemSearch

from stream_cssl_connectors.area import Bbox
from stream_cssl_connectors.errors import FeedError
from stream_cssl_connectors.remote.hrefs import absolute_href
from stream_cssl_connectors.settings import parse_time
from stream_cssl_connectors.stac.client import Document, StacClient, links
from stream_cssl_connectors.stac.listing import MALFORMED, acquisition_time
from stream_cssl_connectors.stac.settings import StacSettings

Period = tuple[datetime | None, datetime | None]

_PAGE_SIZE = 50  # Earth Search fails on a page of 100 large items
_SMALL_FEED_ITEMS = 200
_UPDATED_OVERLAP = timedelta(hours=1)  # an item can be indexed well after it is stamped


class ApiSearch:
    def __init__(self, settings: StacSettings, client: StacClient) -> None:
        self._settings, self._client = settings, client
        self.url, self._method = "", ""
        self._items_in_all = 0
        self._newest: datetime | None = None
        self._last_updated: datetime | None = None
        self._cursor: datetime | None = None
        self._honours_updated, self._has_honoured_updated = True, False

    def pages(self, root: Document, href: str, in_full: bool) -> Iterator[list[Any]]:
        by_method = {str(link.get("method", "GET")).upper(): link["href"] for link in links(root, "search")}
        self._method = "POST" if "POST" in by_method else "GET"
        self.url = absolute_href(by_method.get(self._method) or next(iter(by_method.values())), href)
        since, until = self._settings.since, self._settings.until
        if in_full or self._items_in_all <= _SMALL_FEED_ITEMS or not self._newest:
            count = 0
            for page in self._complete((since, until)):
                count += len(page)
                yield page
            self._items_in_all, self._honours_updated = count, True
        else:
            # Both, because a publisher may load an item with an `updated` that is long past.
            recent = self._newest - self._settings.look_back
            yield from self._complete((max(since, recent) if since else recent, until))
            if self._cursor and self._honours_updated:
                yield from self._updated_since(self._cursor - _UPDATED_OVERLAP, root)
        # Only now, so that an outage cannot move it past what it hid.
        self._cursor = self._last_updated

    def _complete(self, period: Period) -> Iterator[list[Any]]:
        """Where paging breaks off, the period is split at the items that it did give, and each part is asked for."""
        for bbox in self._boxes():
            periods, unhealed = [period], None
            while periods:
                since, until = periods.pop()
                times: list[datetime] = []
                try:
                    for page in self._search(bbox, (since, until)):
                        times += filter(None, (_time_of(item, acquisition_time) for item in page))
                        yield page
                except FeedError as error:
                    if error.retry_after or not times:
                        raise
                    inside = sorted({t for t in times if (not since or since < t) and (not until or t < until)})
                    ignores_time = 2 * len(inside) + 2 < len(set(times))
                    if inside and not ignores_time:
                        middle = inside[len(inside) // 2]
                        periods += [(since, middle), (middle, until)]
                    else:
                        unhealed = error
            if unhealed:
                raise unhealed

    def _updated_since(self, cutoff: datetime, root: Document) -> Iterator[list[Any]]:
        """Gives up until the next full listing unless the server returns the last item updated, and no older one."""
        stamp, abilities = f"{cutoff:%Y-%m-%dT%H:%M:%SZ}", str(root.get("conformsTo"))
        if "#query" in abilities:
            condition: Document = {"query": {"updated": {"gte": stamp}}}
        elif "cql2-json" in abilities and self._method == "POST":
            condition = {"filter": {"op": ">=", "args": [{"property": "updated"}, {"timestamp": stamp}]}}
        else:
            return
        self._honours_updated = found_any = False
        try:
            for bbox in self._boxes():
                for page in self._search(bbox, (self._settings.since, self._settings.until), **condition):
                    yield page
                    times = [_time_of(item, _updated) for item in page]
                    if not all(time and time >= cutoff.replace(microsecond=0) for time in times):
                        return
                    found_any = True
        except FeedError as error:
            # pgstac answers 500 to a property that it has no index for. A query that has worked is not given up.
            self._honours_updated = found_any or self._has_honoured_updated or bool(error.retry_after)
            if self._honours_updated:
                raise
        else:
            self._honours_updated = self._has_honoured_updated = found_any

    def _boxes(self) -> list[Bbox] | list[None]:
        """Servers disagree on a box that crosses the antimeridian, so it is asked for in two parts."""
        region = self._settings.region
        return region.boxes if region else [None]

    def _search(self, bbox: Bbox | None, period: Period, **condition: Any) -> Iterator[list[Any]]:
        search = ItemSearch(
            self.url,
            method=self._method,
            stac_io=self._client,
            limit=_PAGE_SIZE,
            collections=list(self._settings.collections) or None,
            bbox=bbox,
            datetime=period if any(period) else None,
            **condition,
        )
        for page in search.pages_as_dicts():
            items = page["features"]
            self._newest = _latest(self._newest, [_time_of(item, acquisition_time) for item in items])
            self._last_updated = _latest(self._last_updated, [_time_of(item, _updated) for item in items])
            yield items


def _updated(item: Any) -> datetime:
    return parse_time(item["properties"]["updated"])


def _time_of(item: Any, read: Callable[[Any], datetime]) -> datetime | None:
    try:
        return read(item)
    except MALFORMED:
        return None


def _latest(so_far: datetime | None, times: list[datetime | None]) -> datetime | None:
    """A time in the future is a mistake, and would carry a cursor past everything real."""
    now = datetime.now(UTC)
    return max((time for time in (so_far, *times) if time and time <= now), default=None)
