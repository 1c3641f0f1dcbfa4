"""The serve role."""

from stream_cssl.config.schema import Config
from stream_cssl.daemon.role import Role, RoleContext
from stream_cssl.serving.listening import Server
from stream_cssl.state.ledger import Ledger


class Serve(Role):
    def __init__(self, config: Config, ledger: Ledger, context: RoleContext) -> None:
        super().__init__(config, ledger, context)
        self._server = Server(config)

    def run(self) -> None:
        self.ledger.set_fact("address", self._server.address)
        with self.context.stop.postponed():
            self._server.run()
