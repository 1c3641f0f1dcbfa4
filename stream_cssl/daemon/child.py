"""One role in a process of its own, reporting to the supervisor through a pipe."""

import logging
import signal
import sys
from contextlib import suppress
from ctypes import c_bool
from enum import IntEnum
from multiprocessing.connection import Connection

from stream_cssl.allocator import keep_freed_memory
from stream_cssl.config.schema import Config
from stream_cssl.daemon.role import RoleContext, started
from stream_cssl.daemon.stopping import Stopped, StopSignal, die_with_parent
from stream_cssl.error_messages import plain_message

logger = logging.getLogger(__name__)


class Exit(IntEnum):
    DONE = 0
    CRASHED = 1
    CANNOT_START = 3
    FAILED = 4
    STOPPED = 5


class _ToSupervisor(logging.Handler):
    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            self._pipe.send((record.levelno, self.format(record)))


def run_child(role: str, config: Config, until_idle: bool, pipe: Connection, upstream_ended: c_bool) -> None:
    """Sends (level, text) for each log line, and (None, text) for an error that ends the role."""
    for name in ("stream_cssl", "uvicorn.error"):
        logging.getLogger(name).addHandler(_ToSupervisor(pipe))
    logging.getLogger("stream_cssl").setLevel(logging.INFO)
    keep_freed_memory()
    stop, on_error = StopSignal(), Exit.CANNOT_START
    try:
        stop.listen(signal.SIGTERM)
        die_with_parent(signal.SIGTERM)
        context = RoleContext(until_idle, stop, supervised=True, upstream_has_ended=lambda: upstream_ended.value)
        with started(role, config, context) as running:
            on_error = Exit.FAILED
            running.run()
        code = Exit.DONE
    except Stopped:
        code = Exit.STOPPED
    except Exception as error:
        if message := plain_message(error):
            with suppress(OSError):
                pipe.send((None, message))
            code = on_error
        else:
            logger.exception("crashed")
            code = Exit.CRASHED
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit(code)
