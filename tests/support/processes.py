"""The command line, as a user runs it."""

import io
import json
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil

THIS_CHECKOUT = [sys.executable, "-m", "stream_cssl"]


def cli(*arguments, command=THIS_CHECKOUT, expect=0, **options):
    result = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, timeout=500, **options)
    assert result.returncode == expect, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    assert "Warning:" not in result.stderr, result.stderr
    return result


def status(config_file, **options):
    return json.loads(cli("status", config_file, "--json", **options).stdout)


def eventually(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


class Daemon:
    def __init__(self, process, log_file):
        self.process, self._log_file = process, log_file

    @property
    def log(self):
        return self._log_file.read_text()

    def wait_for(self, pattern):
        def found():
            ended, match = self.process.poll() is not None, re.search(pattern, self.log)
            assert match or not ended, self.log
            return match

        return eventually(found)

    @property
    def url(self):
        return self.wait_for(r"listening on (\S+)")[1]

    @property
    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log
        assert "Traceback" not in self.log, self.log
        assert "Warning:" not in self.log, self.log


@contextmanager
def running(config_file, *arguments, command=THIS_CHECKOUT):
    log_file = config_file.with_name(f"daemon-{time.monotonic_ns()}.log")
    with log_file.open("w") as log:
        process = subprocess.Popen(
            [*command, "run", config_file, *arguments], stderr=log, cwd=config_file.parent, start_new_session=True
        )
    daemon = Daemon(process, log_file)
    try:
        yield daemon
    finally:
        if process.poll() is None:
            for descendant in daemon.descendants:
                with suppress(psutil.NoSuchProcess):
                    descendant.kill()
            process.kill()
            process.wait()
        print(daemon.log)
