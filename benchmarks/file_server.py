"""nginx on loopback, with or without a delay before each answer."""

import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_ECHO_MODULE = "/usr/lib/nginx/modules/ngx_http_echo_module.so"


@contextmanager
def nginx(root: Path, folder: Path, delay: float = 0, certificate: Path | None = None) -> Iterator[str]:
    """Logs each answer's size to access.log in `folder`. A delay needs Debian's libnginx-mod-http-echo."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder.mkdir()
    tls = f"ssl; ssl_certificate {certificate}; ssl_certificate_key {certificate}" if certificate else ""
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    pause = f"location / {{ auth_request /pause; }} location = /pause {{ echo_sleep {delay}; echo; }}" * bool(delay)
    (folder / "nginx.conf").write_text(
        f"load_module {_ECHO_MODULE};"
        * bool(delay)
        + f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ {temporary} sendfile on;"
        "log_format sizes '$body_bytes_sent'; access_log access.log sizes;"
        f"server {{ listen 127.0.0.1:{port} {tls}; root {root}; {pause} }} }}"
    )
    command = [shutil.which("nginx") or "/usr/sbin/nginx", "-p", str(folder), "-c", "nginx.conf", "-e", "error.log"]
    with subprocess.Popen(command) as server:
        try:
            while not (folder / "nginx.pid").exists():  # written once it listens
                if server.poll() is not None:
                    raise RuntimeError(f"nginx did not start: {(folder / 'error.log').read_text()}")
                time.sleep(0.02)
            yield f"http{'s' if certificate else ''}://127.0.0.1:{port}"
        finally:
            server.terminate()
