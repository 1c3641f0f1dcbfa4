"""Resolving the links of a feed, and refusing those that it must not make us read."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import url2pathname

ANYWHERE = (Path("/"),)
_REMOTE_SCHEMES = ("http", "https", "s3")
# No character that two URL parsers could disagree about.
_AUTHORITY = re.compile(r"([\w.~%!$&'()*+,;=:-]*@)?([\w.-]+|\[[\da-fA-F:.]+\])(:\d*)?")


def is_remote(href: str) -> bool:
    return href.lower().startswith(tuple(f"{scheme}://" for scheme in _REMOTE_SCHEMES))


def is_s3(href: str) -> bool:
    return href.startswith("s3://")


def without_query(href: str) -> str:
    return href.partition("?")[0] if is_remote(href) else href


def absolute_href(href: str, base: str, folders: Sequence[Path] = ()) -> str:
    """Resolve a link in the document at `base`, which is empty for a message. Raises ValueError.

    A local file must lie in one of `folders`, and no remote document may name one.
    """
    href = href.strip()
    scheme = urlsplit(href).scheme
    if not scheme and is_remote(base):
        base_scheme, _, rest = base.partition(":")
        # urljoin knows no s3 scheme.
        href, scheme = base_scheme + urljoin(f"http:{rest}", href).removeprefix("http"), base_scheme
    if scheme in _REMOTE_SCHEMES:
        if not (is_remote(href) and _AUTHORITY.fullmatch(urlsplit(href).netloc)):
            raise ValueError(f"{href} is not a well-formed URL")
        return scheme + href[len(scheme) :]
    if scheme not in ("", "file"):
        raise ValueError(f"{scheme}:// links cannot be read; use http(s):// or s3:// links")
    if is_remote(base):
        raise ValueError("a remote feed may not name local files")
    return _local_path(url2pathname(urlsplit(href).path) if scheme else href.replace("\\", "/"), base, folders)


def _local_path(name: str, base: str, folders: Sequence[Path]) -> str:
    if not (base or name.startswith("/")):
        raise ValueError(f"the link {name} is relative, and the item has no `self` link; publish absolute links")
    path = Path(base).parent / name
    if not path.exists():
        path = Path(unquote(str(path)))
    path = path.resolve()
    if str(path).startswith("/vsi"):
        raise ValueError("GDAL's /vsi paths cannot be read; use a plain path or a URL")
    if not any(map(path.is_relative_to, folders)):
        raise ValueError(
            f"a remote feed may not name local files; if {path.parent} is meant to be read, "
            "add it, or a folder above it, to the source's `allowed_folders`"
        )
    return str(path)
