"""Connecting to a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stream_cssl.errors import UserError
from stream_cssl.extras import require_extra
from stream_cssl_connectors.errors import printable

_PATIENCE_SECONDS = 30


@contextmanager
def connected(address: str) -> Iterator[Any]:
    require_extra("dask")
    from distributed import Client, KilledWorker
    from distributed.client import FutureCancelledError

    try:
        client = Client(address.strip(), timeout=_PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise UserError(f"no Dask scheduler answers at {printable(address)}; give one like tcp://HOST:8786") from None
    with client:
        try:
            client.wait_for_workers(1, _PATIENCE_SECONDS)
        except TimeoutError:
            raise UserError(f"the Dask cluster has no worker; start one with `dask worker {address}`") from None
        try:
            yield client
        except (KilledWorker, FutureCancelledError) as error:
            raise UserError(f"the Dask cluster lost a job ({type(error).__name__}); run again to go on") from None


def threads_of(client: Any) -> int:
    return max(int(sum(client.nthreads().values())), 1)
