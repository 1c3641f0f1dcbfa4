"""What can go wrong with a feed, sorted by what the caller should do about it."""

import re

_URL_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*|(?<=url: )([^\s?]*)\?\S*")
_URL_LOGIN = re.compile(r"(?<=://)[^\s/]*@")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]+")
_LONGEST_MESSAGE = 1000


def printable(text: str) -> str:
    """Make text from a feed fit for a log or the ledger: one line, without signatures or passwords."""
    text = _CONTROL_CHARACTERS.sub(" ", text[:_LONGEST_MESSAGE])
    text = _URL_LOGIN.sub("", _URL_QUERY.sub(r"\1\2", text))
    return text.encode(errors="replace").decode()


class ConnectorError(Exception):
    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(printable(message))
        self.retry_after = retry_after  # seconds that the server asked us to stay away


class FeedError(ConnectorError):
    """A source could not be listed. The next poll tries again."""


class UnusableSceneError(ConnectorError):
    """Reading this scene again would give the same result."""


class UnreachableSceneError(ConnectorError):
    """This scene may be readable later."""


class UnwantedSceneError(ConnectorError):
    """Nothing is wrong and nothing is to be stored: the scene fails a filter, or a newer announcement replaces it."""


class SecretError(FeedError):
    """A password or token is not where the config says."""


def as_feed_error(error: Exception) -> ConnectorError:
    if isinstance(error, ConnectorError):
        return error
    return FeedError(f"the feed's answer could not be understood ({type(error).__name__}: {error})")
