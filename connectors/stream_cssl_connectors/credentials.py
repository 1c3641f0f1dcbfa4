"""Passwords and tokens. A config says where one is, and never holds it."""

import os
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, model_validator

from stream_cssl_connectors.errors import SecretError
from stream_cssl_connectors.settings import LocalPath, Settings


class Secret(Settings):
    env: str | None = None
    file: LocalPath | None = None

    @model_validator(mode="before")
    @classmethod
    def _only_a_reference(cls, given: Any) -> Any:
        if not isinstance(given, dict) or len(given) != 1 or not any(given.values()):
            raise ValueError("keep the secret out of the config; write {env: VARIABLE} or {file: PATH}")
        return given

    def reveal(self) -> str:
        """Read at every use, so that a file can be replaced while the daemon runs."""
        place = self.file or f"the environment variable {self.env}"
        try:
            value = (self.file.read_text("utf-8-sig") if self.file else os.environ.get(str(self.env), "")).strip()
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise SecretError(f"the secret in {place} cannot be read: {cause}") from None
        if not value or not value.isprintable():
            raise SecretError(f"{place} should hold a secret on one line, but {'has more' if value else 'is empty'}")
        return value


def secrets_in(settings: object) -> Iterator[Secret]:
    if isinstance(settings, Secret):
        yield settings
    elif isinstance(settings, BaseModel | dict):
        for value in dict(settings).values():
            yield from secrets_in(value)
