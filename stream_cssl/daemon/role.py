"""What the roles have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pkgutil import resolve_name

from stream_cssl.config.schema import Config
from stream_cssl.daemon.stopping import StopSignal
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger

IDLE_SECONDS = 0.25

# Imported by name, so that each process loads only what its role needs.
ROLES = {
    "ingest": "stream_cssl.daemon.ingest:Ingest",
    "learn": "stream_cssl.daemon.learn:Learn",
    "embed": "stream_cssl.daemon.embed:Embed",
    "serve": "stream_cssl.daemon.serve:Serve",
}


@dataclass(frozen=True)
class RoleContext:
    until_idle: bool
    stop: StopSignal = field(default_factory=StopSignal)
    supervised: bool = False
    cluster: str | None = None
    upstream_has_ended: Callable[[], bool] = lambda: True  # ingest for learn, and learn for embed


class Role(ABC):
    """The constructor does whatever a wrong config can make fail. Errors from `run` are worth a restart."""

    def __init__(self, config: Config, ledger: Ledger, context: RoleContext) -> None:
        self.config, self.ledger, self.context = config, ledger, context
        self.state = StateDirectory(config.state_dir)

    @abstractmethod
    def run(self) -> None: ...


def prepare_state(config: Config) -> StateDirectory:
    state = StateDirectory(config.state_dir)
    state.prepare()
    with state.ledger() as ledger:
        if layout := ChipLayout.read(ledger):
            layout.check(config.chips)
        if not config.embeddings.enabled and ledger.fact("embedded_through") is not None:
            ledger.set_fact("embedded_through", None)  # or `status` would count chips that nothing will embed
    return state


@contextmanager
def started(name: str, config: Config, context: RoleContext) -> Iterator[Role]:
    state = prepare_state(config)
    with state.lock(name), state.ledger() as ledger:
        # An exception in the middle of a C extension's import comes out as some other error.
        with context.stop.postponed():
            role_class = resolve_name(ROLES[name])
        yield role_class(config, ledger, context)
