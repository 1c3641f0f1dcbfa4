"""S3 and its likes. botocore finds the credentials and fetches documents; GDAL reads the rasters."""

import os
import time
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from stream_cssl_connectors.errors import SecretError
from stream_cssl_connectors.remote.http import TIMEOUT_SECONDS, Answer, size_in
from stream_cssl_connectors.remote.settings import S3Settings

_SEARCH_AGAIN_SECONDS = 300  # for credentials, which people rotate


def configured_endpoint(settings: S3Settings) -> str | None:
    """The source's, else the AWS tools' variable, else GDAL's."""
    named = settings.endpoint or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    host = os.environ.get("AWS_S3_ENDPOINT")
    if named or not host or "://" in host:
        return named or host
    return f"{'http' if os.environ.get('AWS_HTTPS', '').upper() in ('NO', 'FALSE', 'OFF') else 'https'}://{host}"


@lru_cache(maxsize=16)
def _connect(settings: S3Settings, endpoint: str | None, keys: tuple[str, ...], _period: int) -> tuple[Any, Any]:
    session = botocore.session.Session(profile=settings.profile)
    if keys:
        session.set_credentials(*keys)
    credentials = None if settings.anonymous else session.get_credentials()
    config = Config(
        signature_version=None if credentials else UNSIGNED,
        connect_timeout=TIMEOUT_SECONDS[0],
        read_timeout=TIMEOUT_SECONDS[1],
        retries={"total_max_attempts": 1},
    )
    return session.create_client("s3", settings.region, endpoint_url=endpoint, config=config), credentials


class S3:
    def __init__(self, settings: S3Settings) -> None:
        self._settings, self._endpoint = settings, configured_endpoint(settings)
        keys = tuple(key.reveal() for key in (settings.access_key, settings.secret_key) if key)
        try:
            self._client, credentials = _connect(
                settings, self._endpoint, keys, int(time.monotonic() // _SEARCH_AGAIN_SECONDS)
            )
            self._keys = credentials and credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise SecretError(f"the S3 credentials cannot be loaded: {error}") from None
        if settings.requester_pays and not self._keys:
            raise SecretError("`s3.requester_pays` needs AWS credentials; set `s3.access_key` or `s3.profile`")

    def gdal_options(self) -> dict[str, str]:
        """Every choice is spelt out, so that GDAL neither searches for credentials nor pays on its own."""
        options = {
            "AWS_NO_SIGN_REQUEST": "NO" if self._keys else "YES",
            "AWS_REQUEST_PAYER": "requester" if self._settings.requester_pays else "",
            "AWS_REGION": self._client.meta.region_name.replace("aws-global", "us-east-1"),
        }
        if self._keys:
            options["AWS_ACCESS_KEY_ID"] = self._keys.access_key
            options["AWS_SECRET_ACCESS_KEY"] = self._keys.secret_key
            options["AWS_SESSION_TOKEN"] = self._keys.token or ""
        if self._endpoint:
            parts = urlsplit(self._endpoint)
            options["AWS_S3_ENDPOINT"] = parts.netloc
            options["AWS_HTTPS"] = "YES" if parts.scheme == "https" else "NO"
            options["AWS_VIRTUAL_HOSTING"] = "NO"
        return options

    def get(self, href: str, count: int, start: int = 0) -> tuple[Answer, bytes]:
        bucket, _, key = href.removeprefix("s3://").partition("/")
        payer = {"RequestPayer": "requester"} if self._settings.requester_pays else {}
        try:
            found = self._client.get_object(Bucket=bucket, Key=key, Range=f"bytes={start}-{start + count - 1}", **payer)
            return Answer(206, "206", found.get("ETag", ""), size_in(found.get("ContentRange", ""))), found[
                "Body"
            ].read()
        except ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            return Answer(status, f"{status} {error.response['Error'].get('Code', '')}"), b""
        except BotoCoreError as error:
            is_malformed = type(error).__name__ == "ParamValidationError"
            return Answer(400 if is_malformed else None, str(error)), b""
