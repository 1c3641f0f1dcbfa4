"""The commands that start the daemon, or a part of it."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stream_cssl.cli.terminal import reporting, start_logging
from stream_cssl.config.loading import load_config
from stream_cssl.daemon.role import RoleContext, started
from stream_cssl.daemon.stopping import Stopped, StopSignal
from stream_cssl.daemon.supervisor import Supervisor
from stream_cssl.errors import UserError
from stream_cssl.registry.shelf import Shelf
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.summary import summarise

logger = logging.getLogger(__name__)


def run_daemon(config_file: Path, role: str | None, until_idle: bool, cluster: str | None = None) -> None:
    if role == "serve" and until_idle:
        raise UserError("the serve role is never idle; leave out --until-idle")
    config = load_config(config_file)
    if "TORCHELASTIC_RUN_ID" in os.environ and role != "learn":
        raise UserError("torchrun starts the learner alone; add --role learn, and start the other roles apart")
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0":
        from stream_cssl.daemon.ranks import Ranks

        start_logging()
        Ranks(config.device).follow()
        return
    state = StateDirectory(config.state_dir)
    with _stoppable(state) as stop:
        if role is None:
            Supervisor(config, until_idle, stop).run()
        else:
            with started(role, config, RoleContext(until_idle, stop, cluster=cluster)) as running:
                running.run()
        with state.ledger() as ledger:
            now = summarise(ledger)
        logger.info(
            "idle: %d scenes stored, %d quarantined, %d chips in the buffer, serving %s",
            *(now.scenes, now.quarantined, now.chips, now.serving or "nothing yet"),
        )
        if role != "ingest" and now.open_chips:
            logger.info("%d chips wait for more, because a task needs `schedule.min_chips`", now.open_chips)


def run_replica(config_file: Path, copy: Path) -> None:
    config, stop = load_config(config_file), StopSignal()
    Shelf.of_copy(StateDirectory(copy))
    start_logging()
    stop.listen(signal.SIGTERM, signal.SIGINT)
    with suppress(Stopped), stop.postponed():
        from stream_cssl.serving.listening import Server

        if not stop.requested:
            Server(config, copy.absolute()).run()


def run_demo(out: Path) -> None:
    from stream_cssl.demo.tour import demo

    report = ""
    with _stoppable(StateDirectory(out / "state")) as stop:
        report = demo(out, stop)
    print(report)


@contextmanager
def _stoppable(state: StateDirectory) -> Iterator[StopSignal]:
    stop = StopSignal()
    try:
        stop.listen(signal.SIGTERM, signal.SIGINT)
        with reporting(state):
            yield stop
    except Stopped:
        logger.info("stopped")
