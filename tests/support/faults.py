"""A hand-made HTTP server, for the faults and the logins that no real server here will produce on demand."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

RESET = object()


class Request(str):
    """Its path, with `method`, `headers` and the JSON `body`."""


@contextmanager
def faulty_server(root, interfere, port=0):
    """Serves `root` with range requests.

    `interfere(request)` may return what to answer instead: a document, a status, (status, headers), RESET, or a
    function that is given the connection to write to.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            request = Request(self.path)
            request.method, request.headers = self.command, self.headers
            request.body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            file, answer = root / unquote(self.path.partition("?")[0]).lstrip("/"), interfere(request)
            if answer is None and not file.is_file():
                answer = 404
            with suppress(ConnectionError):
                if callable(answer):
                    answer(self.wfile)
                elif isinstance(answer, int | tuple):
                    self._send(*(answer if isinstance(answer, tuple) else (answer, {})), b"")
                elif answer is not RESET:
                    self._send_part(file.read_bytes() if answer is None else json.dumps(answer).encode())

        def _send_part(self, body):
            if span := self.headers.get("Range"):
                first, last = map(int, span.removeprefix("bytes=").split("-"))
                headers = {"Content-Range": f"bytes {first}-{min(last, len(body) - 1)}/{len(body)}"}
                self._send(206, headers, body[first : last + 1])
            else:
                self._send(200, {}, body)

        def _send(self, status, headers, body):
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
