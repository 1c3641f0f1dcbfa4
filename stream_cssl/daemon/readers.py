"""The reader processes: spawned, recycled, and killed at a deadline, because GDAL grows, crashes and hangs."""

import multiprocessing
import signal
from concurrent.futures import Future
from typing import Protocol, TypeVar

from pebble import ProcessExpired, ProcessPool

from stream_cssl.allocator import keep_freed_memory
from stream_cssl.daemon.stopping import die_with_parent
from stream_cssl.errors import UserError
from stream_cssl_connectors.errors import ConnectorError, UnreachableSceneError, UnusableSceneError

T = TypeVar("T")

_SCENES_PER_READER_LIFE = 100


class ReaderDiedError(ConnectorError):
    """The scene may or may not be to blame."""


class _Pool(Protocol):
    @property
    def active(self) -> bool: ...


def reader_pool(readers: int) -> ProcessPool:
    """Starts its processes with the first job."""
    return ProcessPool(readers, _SCENES_PER_READER_LIFE, _start_reader, context=multiprocessing.get_context("spawn"))


def _start_reader() -> None:
    # The default action ends a reader that is stuck inside GDAL, where a Python handler would never run.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    die_with_parent(signal.SIGKILL)
    keep_freed_memory()
    # Blosc makes a multiprocessing lock. Under spawn that is a named semaphore, which every recycled reader would leak.
    multiprocessing.set_start_method("fork", force=True)


def result_of(read: Future[T], pool: _Pool) -> T:
    """Whatever went wrong with the scene comes out as a ConnectorError."""
    try:
        return read.result()
    except (ConnectorError, UserError):
        raise
    except TimeoutError:
        raise ReaderDiedError("reading outlasted `ingest.scene_timeout`") from None
    except ProcessExpired as error:
        raise ReaderDiedError(f"its reader died with code {error.exitcode}") from None
    except OSError as error:
        raise UnreachableSceneError(str(error)) from None
    except Exception as error:
        if not pool.active:
            raise  # the pool broke, which is no fault of the scene
        raise UnusableSceneError(f"it could not be read ({type(error).__name__}: {error})") from None
