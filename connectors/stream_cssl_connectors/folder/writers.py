"""Which files some process on this machine has open for writing."""

from contextlib import suppress

import psutil


def files_being_written() -> set[str]:
    """Only root sees other users' processes, and nobody sees another machine's."""
    paths: set[str] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            paths.update(file.path for file in process.open_files() if file.mode != "r")
    return paths
