"""Real servers on loopback, and one hand-made server for faults."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests

from tests.support.processes import eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def program(name):
    servers = os.environ.get("STREAM_CSSL_TEST_SERVERS")
    installed = [f"{servers}/postgis/bin", f"{servers}/pgstac/bin"] if servers else []
    on_path = name in ("nginx", "prometheus", "promtool")
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"] if on_path else installed))
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is missing; see .ci/install-servers")
    return found


def _answers(url):
    try:
        return requests.get(url, timeout=5).status_code < 500
    except requests.ConnectionError:
        return False


@contextmanager
def _serving(command, is_ready, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            eventually(lambda: process.poll() is not None or is_ready())
            assert process.poll() is None, f"{command[0]} did not start"
            yield
        finally:
            process.terminate()


@contextmanager
def nginx(root, folder):
    """Logs each answer's size to access.log in `folder`."""
    port, binary = free_port(), program("nginx")
    folder.mkdir()
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ {temporary}"
        "log_format sizes '$body_bytes_sent'; access_log access.log sizes;"
        f"server {{ listen 127.0.0.1:{port}; root {root}; }} }}"
    )
    url = f"http://127.0.0.1:{port}"
    with _serving([binary, "-p", folder, "-c", "nginx.conf", "-e", "error.log"], lambda: _answers(url)):
        yield url


@contextmanager
def pgstac():
    initdb, postgres, is_ready, pypgstac, uvicorn = map(
        program, ("initdb", "postgres", "pg_isready", "pypgstac", "uvicorn")
    )
    # PostgreSQL refuses to run as root.
    user = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
    database_port, port = free_port(), free_port()
    environment = os.environ | {
        "PGHOST": "127.0.0.1",
        "PGPORT": str(database_port),
        "PGUSER": "postgres",
        "PGPASSWORD": "unused",
        "PGDATABASE": "postgres",
        "ENABLE_TRANSACTIONS_EXTENSIONS": "true",
    }
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, "nobody", "nogroup")
        options = {"env": environment, "cwd": folder}
        subprocess.run(
            [initdb, "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "-N"], check=True, **options, **user
        )
        database = [postgres, "-D", "data", "-h", "127.0.0.1", "-k", folder, "-F"]
        with _serving(database, lambda: not subprocess.run([is_ready, "-q"], **options).returncode, **options, **user):
            subprocess.run([pypgstac, "migrate"], check=True, **options)
            api = [uvicorn, "--factory", "stac_fastapi.pgstac.app:create_app", "--host", "127.0.0.1", "--port", port]
            url = f"http://127.0.0.1:{port}"
            with _serving([*api, "--no-access-log"], lambda: _answers(url), **options):
                yield url


@contextmanager
def prometheus(target, folder):
    """Runs the config in deploy/, pointed at `target`, and yields a function that evaluates a query."""
    binary, url = program("prometheus"), f"http://127.0.0.1:{free_port()}"
    shipped = (Path(__file__).parents[2] / "deploy" / "prometheus.yml").read_text()
    assert "127.0.0.1:8000" in shipped
    folder.mkdir()
    (folder / "prometheus.yml").write_text(shipped.replace("127.0.0.1:8000", target[7:]).replace("30s", "1s"))

    def query(expression):
        result = requests.get(f"{url}/api/v1/query", {"query": expression}, timeout=10).json()["data"]["result"]
        return [float(series["value"][1]) for series in result]

    command = [binary, "--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={url[7:]}"]
    with _serving(command, lambda: _answers(f"{url}/-/ready"), cwd=folder):
        yield query


@contextmanager
def faulty_server(root, interfere):
    """Serves `root` with range requests. `interfere(path)` may return a status or a document to answer instead."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            file, answer = root / self.path.partition("?")[0].lstrip("/"), interfere(self.path)
            if answer is None and not file.is_file():
                answer = 404
            if isinstance(answer, int):
                return self.send_error(answer)
            body = file.read_bytes() if answer is None else json.dumps(answer).encode()
            if span := self.headers.get("Range"):
                first, last = map(int, span.removeprefix("bytes=").split("-"))
                self.send_response(206)
                self.send_header("Content-Range", f"bytes {first}-{min(last, len(body) - 1)}/{len(body)}")
                body = body[first : last + 1]
            else:
                self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return self.command == "HEAD" or self.wfile.write(body)

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
