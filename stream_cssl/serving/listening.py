"""The socket, and uvicorn on it."""

import logging
import socket
from ipaddress import ip_address
from pathlib import Path

import uvicorn

from stream_cssl.config.schema import Config
from stream_cssl.errors import UserError
from stream_cssl.learning.devices import choose_device, limit_gpu_memory
from stream_cssl.serving.app import create_app

logger = logging.getLogger(__name__)

_SECONDS_TO_FINISH_REQUESTS = 10


class Server:
    def __init__(self, config: Config, copy: Path | None = None) -> None:
        settings = config.serve
        limit_gpu_memory(choose_device(config.device), settings.gpu_share)
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        try:
            place = socket.getaddrinfo(settings.host, settings.port, family)[0][4]
            if settings.token:
                settings.token.reveal()
            elif not ip_address(place[0]).is_loopback:
                raise UserError(
                    f"other machines can reach {settings.host}, so it needs a token; set `serve.token` to "
                    "{env: VARIABLE} or {file: PATH}, or set `serve.host: 127.0.0.1`"
                )
            self._socket = socket.create_server(place, family=family)
        except (OSError, UnicodeError) as error:
            cause = (getattr(error, "strerror", None) or str(error)).partition(" (")[0]
            raise UserError(
                f"cannot listen on {settings.host}:{settings.port} ({cause}); set another `serve.port` or `serve.host`"
            ) from None
        # Connections inherit this. Without it, a small answer waits 40 ms for the client to acknowledge its headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host, port = self._socket.getsockname()[:2]
        self.address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        self._app = create_app(config, copy)

    def run(self) -> None:
        """On a signal it finishes its requests, and then hands the signal on."""
        logger.info("listening on %s", self.address)
        settings = uvicorn.Config(
            self._app, log_config=None, access_log=False, timeout_graceful_shutdown=_SECONDS_TO_FINISH_REQUESTS
        )
        uvicorn.Server(settings).run([self._socket])
