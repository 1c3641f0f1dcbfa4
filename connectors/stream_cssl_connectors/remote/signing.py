"""Planetary Computer's short-lived tokens for Azure storage. They live in a reader's memory only."""

import time
from http import HTTPStatus
from urllib.parse import quote, urlsplit

from stream_cssl_connectors.errors import UnreachableSceneError, UnusableSceneError
from stream_cssl_connectors.remote.hrefs import without_query
from stream_cssl_connectors.remote.http import (
    NETWORK_ERRORS,
    TIMEOUT_SECONDS,
    GuardedSession,
    is_passing_status,
    retry_after,
)
from stream_cssl_connectors.remote.settings import AccessSettings, SigningSettings
from stream_cssl_connectors.settings import parse_time

# A token lasts 45 minutes, and must outlast the scene that is read with it.
_RENEW_SECONDS_EARLY = 20 * 60
_tokens: dict[str, tuple[str, float]] = {}


def signed(href: str, settings: SigningSettings) -> str:
    parts = urlsplit(href)
    account, container = str(parts.hostname).partition(".")[0], parts.path.lstrip("/").partition("/")[0]
    url = f"{settings.url.rstrip('/')}/{quote(account, safe='')}/{quote(container, safe='')}"
    if url not in _tokens or _tokens[url][1] < time.time() + _RENEW_SECONDS_EARLY:
        _tokens[url] = _request_token(url, settings)
    return f"{without_query(href)}?{_tokens[url][0]}"


def forget_tokens() -> None:
    _tokens.clear()


def _request_token(url: str, settings: SigningSettings) -> tuple[str, float]:
    headers = {"Ocp-Apim-Subscription-Key": settings.key.reveal()} if settings.key else {}
    try:
        with GuardedSession(AccessSettings(), retries=2) as session:
            response = session.get(url, headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False)
        problem = f"the signing service {url} answered {response.status_code}"
        if is_passing_status(response.status_code):
            raise UnreachableSceneError(problem, retry_after(response))
        if response.status_code != HTTPStatus.OK:
            raise UnusableSceneError(f"{problem}; check `signing.key`, or for your own storage set `signing: false`")
        answer = response.json()
        return str(answer["token"]), parse_time(answer["msft:expiry"]).timestamp()
    except (*NETWORK_ERRORS, KeyError, TypeError, ValueError) as error:
        raise UnreachableSceneError(f"the signing service {url} gave no token ({type(error).__name__})") from None
