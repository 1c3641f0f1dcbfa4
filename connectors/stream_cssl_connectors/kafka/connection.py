"""kafka-python's options from our settings, and its errors in words that name the cause."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka.errors import KafkaError

from stream_cssl_connectors.credentials import Secret
from stream_cssl_connectors.errors import FeedError
from stream_cssl_connectors.kafka.settings import KafkaSettings

TIMEOUT_MS = 10_000
_IS_A_REFUSAL = re.compile("sasl|ssl|certificate|authoriz", re.IGNORECASE)
_SECURITY = ("security_protocol", "ssl_", "sasl_")


def client_options(settings: KafkaSettings, known: dict[str, Any]) -> dict[str, Any]:
    """`known` is the client class's DEFAULT_CONFIG."""
    security = {
        name: value.reveal() if isinstance(value, Secret) else str(value)
        for name, value in settings
        if name.startswith(_SECURITY) and value is not None
    }
    options = {"client_id": "stream-cssl", "bootstrap_timeout_ms": TIMEOUT_MS, "metrics_enabled": False}
    options |= {name: value for name, value in settings.options.items() if name in known}
    return options | security | {"bootstrap_servers": list(settings.bootstrap_servers)}


class _LastFailure(logging.Handler):
    """A refused certificate or password surfaces as a timeout. Only the library's log has the cause."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.cause = ""

    def emit(self, record: logging.LogRecord) -> None:
        causes = [arg for arg in record.args or () if isinstance(arg, Exception)]
        # The last attempt is usually just cut short by the deadline.
        if causes and "connection" in str(record.msg).lower() and not _IS_A_REFUSAL.search(self.cause):
            self.cause = str(causes[0])


@contextmanager
def explained(settings: KafkaSettings) -> Iterator[None]:
    failure, logger = _LastFailure(), logging.getLogger("kafka")
    logger.addHandler(failure)
    try:
        yield
    except (KafkaError, OSError, ValueError) as error:
        cause = f" ({failure.cause})" if failure.cause else ""
        raise FeedError(
            f"Kafka at {', '.join(settings.bootstrap_servers)}: {error}{cause}; "
            "check that the broker is up, and the source's address and security settings"
        ) from None
    finally:
        logger.removeHandler(failure)
