"""The settings of a source that say where it may read, and with which credentials."""

from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from stream_cssl_connectors.credentials import Secret
from stream_cssl_connectors.errors import UnusableSceneError
from stream_cssl_connectors.remote.hrefs import is_s3, without_query
from stream_cssl_connectors.settings import CommaSeparated, Settings

# Planetary Computer's storage accounts for Sentinel-2, Landsat, NAIP and Sentinel-1 RTC.
_PLANETARY_COMPUTER_HOSTS = tuple(
    f"{account}.blob.core.windows.net"
    for account in ("sentinel2l2a01", "landsateuwest", "naipeuwest", "sentinel1euwestrtc")
)


def origin_of(url: str) -> str:
    """Scheme, host and port. A bare host means https."""
    parts = urlsplit(url.strip() if "://" in url else f"https://{url.strip()}")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("give a host such as data.example.org, or an http(s) URL")
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    port = "" if parts.port in (None, 443 if parts.scheme == "https" else 80) else f":{parts.port}"
    return f"{parts.scheme}://{host}{port}"


def _host_of(url: str) -> str:
    """The form in which `allowed_hosts` names a URL's server."""
    parts = urlsplit(url.strip().lower() if "://" in url else f"//{url.strip()}")
    return f"s3://{parts.netloc}" if is_s3(parts.geturl()) else parts.hostname or ""


Origin = Annotated[str, AfterValidator(origin_of)]
HostPatterns = Annotated[tuple[Annotated[str, AfterValidator(_host_of)], ...], CommaSeparated]


def _matches(url: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(_host_of(url), pattern) for pattern in patterns if is_s3(pattern) == is_s3(url))


class S3Settings(Settings):
    endpoint: Origin | None = None
    region: str | None = None
    profile: str | None = None
    access_key: Secret | None = None
    secret_key: Secret | None = None
    anonymous: bool = False
    requester_pays: bool = False

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if (self.access_key is None) != (self.secret_key is None):
            raise ValueError("give both `access_key` and `secret_key`, or neither")
        if self.anonymous and (self.access_key or self.profile or self.requester_pays):
            raise ValueError("`anonymous` rules out keys, a profile and `requester_pays`; remove one or the other")
        return self


class SigningSettings(Settings):
    url: str = "https://planetarycomputer.microsoft.com/api/sas/v1/token"
    hosts: HostPatterns = ("*.blob.core.windows.net",)
    key: Secret | None = None


class AccessSettings(Settings):
    allowed_hosts: HostPatterns | None = None
    tokens: dict[Origin, Secret] = Field(default_factory=dict)
    s3: S3Settings = S3Settings()
    signing: SigningSettings | None = SigningSettings(hosts=_PLANETARY_COMPUTER_HOSTS)

    @field_validator("signing", mode="before")
    @classmethod
    def _on_or_off(cls, given: Any) -> Any:
        word = str(given).strip().lower()
        return {} if word in ("true", "planetary-computer") else None if word in ("false", "none") else given

    def own_urls(self) -> list[str]:
        """The URLs that the config itself names. Their hosts are always allowed."""
        return []

    def check_host(self, url: str) -> None:
        if self.allowed_hosts is None or _matches(url, self.allowed_hosts):
            return
        if _host_of(url) not in map(_host_of, self.own_urls()):
            raise UnusableSceneError(f"{_host_of(url)} is not among the source's `allowed_hosts`; add it to read there")

    def token_for(self, url: str) -> str | None:
        secret = self.tokens.get(origin_of(url)) if self.tokens else None
        return secret.reveal() if secret else None

    def unsigned(self, href: str) -> str:
        """Signatures that we can renew are dropped: they expire, and do not belong in the ledger."""
        with suppress(ValueError):  # a malformed URL is refused when it is read
            if "?" in href and self.signer_for(href):
                return without_query(href)
        return href

    def signer_for(self, url: str) -> SigningSettings | None:
        return self.signing if self.signing and _matches(url, self.signing.hosts) else None
