"""The serve role."""

import logging
import socket
from ipaddress import ip_address

import torch
import uvicorn

from stream_cssl.config.schema import Config
from stream_cssl.daemon.role import Role, RoleContext
from stream_cssl.errors import UserError
from stream_cssl.learning.devices import choose_device
from stream_cssl.serving.app import create_app
from stream_cssl.state.ledger import Ledger

logger = logging.getLogger(__name__)

_SECONDS_TO_FINISH_REQUESTS = 10


class Serve(Role):
    def __init__(self, config: Config, ledger: Ledger, context: RoleContext) -> None:
        super().__init__(config, ledger, context)
        self._device = choose_device(config.device)
        if self._device.type == "cuda":
            torch.cuda.set_per_process_memory_fraction(config.serve.gpu_share, self._device)
            torch.backends.cudnn.allow_tf32 = False  # so that embeddings do not depend on the device
        host, port = config.serve.host, config.serve.port
        try:
            self._socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            raise UserError(
                f"cannot listen on {host}:{port} ({error.strerror.partition(' (')[0] if error.strerror else error}); "
                "set another `serve.port` or `serve.host`"
            ) from None
        # Connections inherit this. Without it, a small answer waits 40 ms for the client to acknowledge its headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def run(self) -> None:
        host, port = self._socket.getsockname()[:2]
        if not ip_address(host).is_loopback:
            logger.warning("the server has no authentication, and %s can be reached from other machines", host)
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        self.ledger.set_fact("address", address)
        logger.info("listening on %s", address)
        settings = uvicorn.Config(
            create_app(self.config, self._device),
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH_REQUESTS,
        )
        # uvicorn finishes its requests on a signal, and then hands the signal on to us.
        with self.context.stop.postponed():
            uvicorn.Server(settings).run([self._socket])
