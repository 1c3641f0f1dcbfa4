"""The `type: kafka` entry of a config."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, field_validator, model_validator

from stream_cssl_connectors.credentials import Secret
from stream_cssl_connectors.scene import Scene
from stream_cssl_connectors.settings import CommaSeparated, Duration, LocalPath
from stream_cssl_connectors.source import Listener, Source
from stream_cssl_connectors.stac.settings import ItemSourceSettings, UrlOrPath

if TYPE_CHECKING:
    from stream_cssl_connectors.rasters import RasterFiles

_UpperCase = BeforeValidator(lambda given: given.strip().upper() if isinstance(given, str) else given)
# Changing these could lose messages, or run code from one.
_OPTIONS_THAT_ARE_OURS = ("enable_auto_commit", "auto_offset_reset", "key_deserializer", "value_deserializer")


class KafkaSettings(ItemSourceSettings):
    is_stream: ClassVar[bool] = True

    bootstrap_servers: Annotated[tuple[str, ...], CommaSeparated, Field(min_length=1)]
    topic: Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[A-Za-z0-9._-]{1,249}$")]
    group_id: str | None = Field(None, min_length=1)
    max_unread: int = Field(256, ge=1)
    json_path: str | None = None
    stac_url: UrlOrPath | None = None
    allowed_folders: Annotated[tuple[LocalPath, ...], CommaSeparated] = ()
    security_protocol: Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], _UpperCase] = "PLAINTEXT"
    ssl_cafile: LocalPath | None = None
    ssl_certfile: LocalPath | None = None
    ssl_keyfile: LocalPath | None = None
    ssl_password: Secret | None = None
    sasl_mechanism: Annotated[str, _UpperCase] | None = None
    sasl_plain_username: str | None = None
    sasl_plain_password: Secret | None = None
    options: dict[str, bool | int | float | str] = Field(default_factory=dict)
    poll_every: Duration = timedelta(seconds=0.25)

    @field_validator("poll_every")
    @classmethod
    def _often_enough(cls, pause: timedelta) -> timedelta:
        # A consumer that stays away loses its partitions.
        return min(pause, timedelta(seconds=5))

    @field_validator("options")
    @classmethod
    def _check_options(cls, given: dict[str, Any]) -> dict[str, Any]:
        from kafka import KafkaConsumer

        options = {name.replace(".", "_"): value for name, value in given.items()}
        for name in options:
            if name in cls.model_fields:
                raise ValueError(f"`{name}` is a setting of the source itself; move it out of `options`")
            if name in _OPTIONS_THAT_ARE_OURS:
                raise ValueError(f"`{name}` is fixed, so that no message is lost; remove it")
            if name not in KafkaConsumer.DEFAULT_CONFIG:
                raise ValueError(f"kafka-python's consumer has no option `{name}`; check its spelling")
        return options

    @model_validator(mode="after")
    def _check_security(self) -> Self:
        """A certificate or a password that is silently ignored would leave the connection open."""
        protocol = self.security_protocol
        if (self.ssl_cafile or self.ssl_certfile or self.ssl_keyfile) and not protocol.endswith("SSL"):
            raise ValueError("the `ssl_` settings need `security_protocol: SSL` or `SASL_SSL`")
        if (self.sasl_mechanism or self.sasl_plain_username) and not protocol.startswith("SASL"):
            raise ValueError("the `sasl_` settings need `security_protocol: SASL_SSL` or `SASL_PLAINTEXT`")
        if protocol.startswith("SASL") and not self.sasl_mechanism:
            raise ValueError("SASL needs `sasl_mechanism`, such as PLAIN or SCRAM-SHA-512")
        needs_login = str(self.sasl_mechanism).startswith(("PLAIN", "SCRAM"))
        if needs_login and not (self.sasl_plain_username and self.sasl_plain_password):
            raise ValueError(f"{self.sasl_mechanism} needs `sasl_plain_username` and `sasl_plain_password`")
        return self

    @property
    def readable_folders(self) -> Sequence[Path]:
        return self.allowed_folders

    def own_urls(self) -> list[str]:
        return [self.stac_url] if self.stac_url else []

    def identity(self) -> Sequence[str]:
        # Not the brokers, which come and go.
        return self.topic, self.group_id or ""

    def open(self, listener: Listener) -> Source:
        from stream_cssl_connectors.kafka.source import KafkaPreview, KafkaSource

        return KafkaSource(self, listener) if listener.state_id else KafkaPreview(self)

    def describe(self, payload: bytes, bands: Sequence[str], files: "RasterFiles") -> Scene:
        from stream_cssl_connectors.kafka.scenes import describe_message

        return describe_message(payload, bands, self, files)
