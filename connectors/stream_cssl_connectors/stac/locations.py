"""Which of an asset's addresses to read."""

from typing import Any

from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.remote.hrefs import absolute_href, is_s3
from stream_cssl_connectors.source import SourceSettings
from stream_cssl_connectors.stac.client import Document, links

# USGS answers https with a login page. The same files lie in its bucket.
_USGS_WEB, _USGS_BUCKET = "https://landsatlook.usgs.gov/data/", "s3://usgs-landsat/"
# Not all of Earth Search's items say that these charge the reader.
_PAID_BUCKETS = (_USGS_BUCKET, "s3://sentinel-s2-l1c/", "s3://sentinel-s2-l2a/", "s3://sentinel-s1-l1c/")


def locate(key: str, asset: Document, properties: Document, base: str, user: SourceSettings) -> str:
    chosen = _choose(asset, user)
    try:
        href = absolute_href(chosen["href"], base, user.readable_folders)
    except ValueError as error:
        raise UnusableSceneError(f"asset {key}: {error}") from None
    if is_s3(href):
        _check_storage(key, href, properties | asset | chosen, user)
    return href


def base_of(item: Document, settings: SourceSettings) -> str:
    """Relative links of an item that came on its own start at its `self` link, if that is one that we could read."""
    for link in links(item, "self"):
        try:
            return absolute_href(link["href"], "", settings.readable_folders)
        except ValueError:
            continue
    return ""


def _choose(asset: Document, user: SourceSettings) -> Document:
    alternates: dict[str, Document] = {name.lower(): found for name, found in (asset.get("alternate") or {}).items()}
    if user.alternate:
        return alternates.get(user.alternate.lower(), asset)
    if asset["href"].startswith(_USGS_WEB):
        return alternates.get("s3") or {"href": asset["href"].replace(_USGS_WEB, _USGS_BUCKET)}
    return asset


def _check_storage(key: str, href: str, fields: dict[str, Any], user: SourceSettings) -> None:
    from stream_cssl_connectors.remote.s3 import configured_endpoint

    schemes = fields.get("storage:schemes") or {}
    scheme: Document = next((schemes[name] for name in fields.get("storage:refs") or () if name in schemes), {})
    is_paid = fields.get("storage:requester_pays") or scheme.get("requester_pays") or href.startswith(_PAID_BUCKETS)
    if is_paid and not user.s3.requester_pays:
        raise UnusableSceneError(
            f"asset {key} is in a bucket that charges the reader; to accept the cost, set `s3.requester_pays: true`"
        )
    # The feed does not get to choose where credentials are sent.
    platform = str(scheme.get("platform", ""))
    if "://" in platform and "amazonaws.com" not in platform and not configured_endpoint(user.s3):
        raise UnusableSceneError(f"asset {key} is on the S3 service at {platform}; set `s3.endpoint`, with its keys")
