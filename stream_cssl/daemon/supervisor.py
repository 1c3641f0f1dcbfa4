"""Keeps the roles running."""

import logging
import multiprocessing
import signal
import time
from contextlib import suppress
from ctypes import c_bool
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from stream_cssl.config.schema import Config
from stream_cssl.daemon.child import Exit, run_child
from stream_cssl.daemon.role import IDLE_SECONDS, ROLES, prepare_state
from stream_cssl.daemon.stopping import StopSignal
from stream_cssl.errors import UserError

logger = logging.getLogger(__name__)

_SPAWN = multiprocessing.get_context("spawn")
_SECONDS_TO_STOP = 25
_LONGEST_BACKOFF_SECONDS = 60
_HEALTHY_AFTER_SECONDS = 300
_CRASHES_BEFORE_A_BATCH_RUN_FAILS = 5


@dataclass
class _Child:
    role: str
    process: BaseProcess | None = None
    pipe: Connection | None = None
    start_at: float = 0.0
    restarts: int = 0
    restarts_in_a_row: int = 0
    error: str | None = None
    # Shared memory without a lock, which a killed process could leave held.
    finished: c_bool = field(default_factory=lambda: _SPAWN.RawValue(c_bool, False))


class Supervisor:
    def __init__(self, config: Config, until_idle: bool, stop: StopSignal) -> None:
        self._config, self._until_idle, self._stop = config, until_idle, stop
        self._state = prepare_state(config)
        self._children = {role: _Child(role) for role in ROLES if role != "embed" or config.embeddings.enabled}

    def run(self) -> None:
        with self._state.lock("supervisor"), self._stop.postponed():
            for role in ROLES:
                with self._state.lock(role):
                    pass
            try:
                last = self._children.get("embed", self._children["learn"])
                while not (self._stop.requested or last.finished.value):
                    for child in self._children.values():
                        self._tend(child)
                    self._relay_logs(IDLE_SECONDS)
            finally:
                self._stop_children()
        if error := self._children["ingest"].error:
            raise UserError(error)

    def _tend(self, child: _Child) -> None:
        if child.process is None:
            if not child.finished.value and time.monotonic() >= child.start_at:
                self._start(child)
        elif (code := child.process.exitcode) is not None:
            self._receive(child)
            child.process.close()
            child.process = None
            self._after_exit(child, code)

    def _start(self, child: _Child) -> None:
        child.pipe, sending_end = _SPAWN.Pipe(duplex=False)
        upstream = self._children["learn" if child.role == "embed" else "ingest"]
        arguments = (child.role, self._config, self._until_idle, sending_end, upstream.finished)
        child.process = _SPAWN.Process(target=run_child, args=arguments, name=child.role)
        child.start_at, child.error = time.monotonic(), None
        # Ctrl-C reaches the whole process group. Children inherit this and wait for our SIGTERM instead.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            child.process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
            sending_end.close()

    def _after_exit(self, child: _Child, code: int) -> None:
        if self._until_idle and (code == Exit.DONE or (code == Exit.FAILED and child.role == "ingest")):
            # What ingest did store still trains before its error ends the run.
            child.finished.value = True
            return
        cause = child.error or (f"signal {-code}" if code < 0 else "a stop signal" if code == Exit.STOPPED else "a bug")
        # Once the config has proved itself, nothing that one role meets may take the others down.
        if (code == Exit.CANNOT_START and not child.restarts) or (self._until_idle and child.error):
            raise UserError(cause)
        if time.monotonic() - child.start_at > _HEALTHY_AFTER_SECONDS:
            child.restarts_in_a_row = 0
        if self._until_idle and child.restarts_in_a_row >= _CRASHES_BEFORE_A_BATCH_RUN_FAILS:
            raise UserError(f"{child.role} keeps ending, last with {cause}; see the log above")
        backoff = min(2**child.restarts_in_a_row, _LONGEST_BACKOFF_SECONDS)
        logger.error("%s ended (%s); restarting it in %d s", child.role, cause, backoff)
        child.start_at = time.monotonic() + backoff
        child.restarts += 1
        child.restarts_in_a_row += 1
        # A full disk may be the very cause, and must not end the supervisor.
        with suppress(Exception), self._state.ledger() as ledger:
            ledger.count("role_restarts", label=child.role)

    def _relay_logs(self, timeout: float) -> None:
        wait([child.pipe for child in self._children.values() if child.pipe], timeout)
        for child in self._children.values():
            self._receive(child)

    def _receive(self, child: _Child) -> None:
        while child.pipe and child.pipe.poll():
            try:
                level, text = child.pipe.recv()
            except (EOFError, OSError):
                child.pipe.close()
                child.pipe = None
            else:
                if level is None:
                    child.error = text
                else:
                    logger.log(level, "%s: %s", child.role, text)

    def _stop_children(self) -> None:
        processes = [child.process for child in self._children.values() if child.process]
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while any(process.is_alive() for process in processes) and time.monotonic() < deadline:
            self._relay_logs(0.05)
        for process in processes:
            process.kill()
            process.join()
        self._relay_logs(0)
