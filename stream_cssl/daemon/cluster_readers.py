"""Readers on a Dask cluster. They run the local readers' code, and send the shards back to the one committer."""

import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from stream_cssl.buffer.commit import StagedScene
from stream_cssl.cluster import connected, threads_of
from stream_cssl.daemon.readers import ReaderDiedError
from stream_cssl.daemon.reading import ReadJob
from stream_cssl.errors import UserError
from stream_cssl.state.durable import remove, write_files

Read = Callable[[ReadJob], StagedScene]


def _read_and_pack(read: Read, job: ReadJob) -> tuple[StagedScene, dict[str, bytes]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "scene")
        staged = read(replace(job, folder=folder))
        files = {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    staged.shards = [(replace(shard, folder=job.folder / shard.folder.name), cells) for shard, cells in staged.shards]
    return staged, files


class ClusterPool:
    """As much of a process pool as ingest uses."""

    def __init__(self, address: str) -> None:
        self._connection = ExitStack()
        self._client = self._connection.enter_context(connected(address))
        self.readers = threads_of(self._client)
        self._waiters = ThreadPoolExecutor(self.readers)

    @property
    def active(self) -> bool:
        return bool(self._client.status == "running")

    def schedule(self, read: Read, arguments: list[ReadJob], timeout: float) -> Future[StagedScene]:
        return self._waiters.submit(self._read_remotely, read, arguments[0], timeout)

    def _read_remotely(self, read: Read, job: ReadJob, timeout: float) -> StagedScene:
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        try:
            packed: tuple[StagedScene, dict[str, bytes]] = self._client.submit(
                _read_and_pack, read, job, pure=False
            ).result(timeout)
        except KilledWorker:
            raise ReaderDiedError("its Dask workers died") from None
        except FutureCancelledError:
            raise UserError("the Dask scheduler has gone; start it, and run again to go on") from None
        staged, files = packed
        remove(job.folder)
        write_files(job.folder, files)
        return staged

    def stop(self) -> None:
        self._connection.close()

    def join(self) -> None:
        self._waiters.shutdown(cancel_futures=True)
