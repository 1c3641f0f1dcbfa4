"""The ingest role: readers cut scenes in parallel, and this one process commits them in order."""

import logging
import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

from stream_cssl.buffer.commit import StagedScene, commit_scene, drop_duplicates, refuse_other_units
from stream_cssl.buffer.retention import Quota, make_room
from stream_cssl.buffer.store import sweep
from stream_cssl.config.schema import Config
from stream_cssl.daemon.backing_off import BackOff
from stream_cssl.daemon.cluster_readers import ClusterPool
from stream_cssl.daemon.polling import Poller
from stream_cssl.daemon.readers import ReaderDiedError, reader_pool, result_of
from stream_cssl.daemon.reading import ReadJob, read_scene
from stream_cssl.daemon.role import IDLE_SECONDS, Role, RoleContext
from stream_cssl.errors import UserError
from stream_cssl.scheduling.thinning import chips_allowed
from stream_cssl.state import scenes
from stream_cssl.state.durable import remove
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger
from stream_cssl.state.summary import untrained_chips
from stream_cssl_connectors.credentials import secrets_in
from stream_cssl_connectors.errors import ConnectorError, UnreachableSceneError, UnusableSceneError, UnwantedSceneError

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.1
_ATTEMPTS_WHEN_UNREACHABLE = 180  # about a week
_ATTEMPTS_WHEN_THE_READER_DIES = 3


@dataclass(frozen=True)
class _Read:
    scene: scenes.PendingScene
    job: ReadJob
    thinned: bool
    future: Future[StagedScene]


class Ingest(Role):
    def __init__(self, config: Config, ledger: Ledger, context: RoleContext) -> None:
        super().__init__(config, ledger, context)
        Quota.of(config, ChipLayout.read(ledger))
        self.state.clear_staging("ingest")
        sweep(self.state, ledger, "chips")
        for secret in (secret for settings in config.sources for secret in secrets_in(settings)):
            secret.reveal()
        self._poller = Poller(config, ledger, context.until_idle)
        self._sources = {settings.label: settings for settings in config.sources}
        scenes.expect_arrivals(ledger, self._sources)
        self._reads: deque[_Read] = deque()
        self._deferred_now: set[int] = set()
        self._was_full = False
        self._back_off = BackOff()
        self._pool = ClusterPool(context.cluster) if context.cluster else reader_pool(config.ingest.readers)
        self._readers = self._pool.readers if isinstance(self._pool, ClusterPool) else config.ingest.readers

    def run(self) -> None:
        try:
            while True:
                self.context.stop.check()
                self._poller.tend()
                if not self._start_reads() and self.context.until_idle and self._poller.is_exhausted:
                    break
                first = self._reads[0] if self._reads else None
                events: list[Future[Any]] = [*self._poller.running, *([first.future] if first else [])]
                if events:
                    wait(events, IDLE_SECONDS, FIRST_COMPLETED)
                else:
                    time.sleep(_SECONDS_BETWEEN_LOOKS)
                if first and first.future.done() and self._settle(first):
                    remove(self._reads.popleft().job.folder)
        finally:
            self._poller.close()
            self._pool.stop()
            self._pool.join()
            self.state.clear_staging("ingest")
        problems = [f"source {name} could not be listed: {error}" for name, error in self._poller.errors.items()]
        if waiting := self.ledger.value("SELECT count(*) FROM scenes WHERE state = 'pending'"):
            problems.append(f"{waiting} scene(s) could not be read for now, and wait for the next run")
        if problems:
            raise UserError("; ".join(problems))

    def _start_reads(self) -> bool:
        """Keep the readers busy. False when there is nothing to read."""
        config, ledger = self.config, self.ledger
        layout = ChipLayout.read(ledger)
        resolution = (layout and layout.resolution) or config.chips.resolution
        # Until one scene has fixed the resolution, the next would be cut in vain.
        capacity = 2 * self._readers if resolution or layout else 1
        per_scene = Quota.of(config, layout).chips_per_scene
        # A run that will exit gives every waiting scene one try, whenever its retry was due.
        now = float("inf") if self.context.until_idle else time.time()
        choices = self._back_off.sources_to_pass_over()
        while len(self._reads) < capacity:
            busy = self._deferred_now | {read.scene.id for read in self._reads}
            scene = next(filter(None, (scenes.next_due(ledger, now, busy, sources) for sources in choices)), None)
            if scene is None:
                break
            source = self._sources.get(scene.source)
            if source is None:
                remedy = f"add a source of its type with `name: {scene.source}`"
                scenes.quarantine(ledger, scene, f"its source has left the config; to read it, {remedy}")
                continue
            reading = sum(read.job.source is source and not read.future.done() for read in self._reads)
            if source.max_readers and reading >= source.max_readers:
                break
            limit = chips_allowed(
                scene.id, scene.allowance, untrained_chips(ledger), config.schedule.backlog_chips, per_scene
            )
            if not limit:
                logger.warning("%s: skipped, because the feed outruns training (`schedule.backlog_chips`)", scene.item)
                scenes.skip_as_thinned(ledger, scene)
                continue
            folder = self.state.staging("ingest") / str(scene.id)
            job = ReadJob(source, scene.payload, config.chips, resolution, limit, folder)
            future = self._pool.schedule(read_scene, [job], timeout=config.ingest.scene_timeout.total_seconds())
            self._reads.append(_Read(scene, job, limit < per_scene, future))
        return bool(self._reads)

    def _settle(self, read: _Read) -> bool:
        """Store the scene, put it off or set it aside. False while it waits for room."""
        try:
            staged = result_of(read.future, self._pool)
            layout = ChipLayout.read(self.ledger)
            refuse_other_units(layout, staged.layout)
        except UnwantedSceneError as error:
            scenes.forget(self.ledger, read.scene)
            logger.info("%s: left out: %s", read.scene.item, error)
        except UnusableSceneError as error:
            self._give_up_after(1, read, error)
        except ReaderDiedError as error:
            self._give_up_after(_ATTEMPTS_WHEN_THE_READER_DIES, read, error)
        except UnreachableSceneError as error:
            self._give_up_after(_ATTEMPTS_WHEN_UNREACHABLE, read, error)
        else:
            self._back_off.succeeded(read.scene.source)
            if layout and len({layout.resolution, staged.layout.resolution} - {None}) > 1:
                return True  # another scene fixed the resolution meanwhile, so this one is cut again
            return self._store(read, staged)
        return True

    def _give_up_after(self, attempts: int, read: _Read, error: ConnectorError) -> None:
        if read.scene.attempts + 1 >= attempts:
            scenes.quarantine(self.ledger, read.scene, str(error))
            logger.warning("%s: quarantined: %s", read.scene.item, error)
            return
        scenes.defer(self.ledger, read.scene, str(error), error.retry_after)
        logger.warning("%s: will be tried again: %s", read.scene.item, error)
        self._back_off.failed(read.scene.source, error.retry_after)
        if self.context.until_idle:
            self._deferred_now.add(read.scene.id)

    def _store(self, read: _Read, staged: StagedScene) -> bool:
        ledger = self.ledger
        reduced = read.thinned and staged.chips + staged.rejected.get("duplicate", 0) >= read.job.limit
        drop_duplicates(ledger, staged)
        quota = Quota.of(self.config, staged.layout)
        if staged.bytes > quota.feed_bytes:
            problem = "its chips alone exceed `buffer.max_size`; lower `chips.max_per_scene`"
            self._give_up_after(1, read, UnusableSceneError(problem))
            return True
        if not make_room(self.state, ledger, quota, staged.bytes):
            self._wait_for_training()
            return False
        self._was_full = False
        with ledger.transaction():
            commit_scene(self.state, ledger, read.scene.id, staged)
            scenes.note_arrival(ledger, read.scene.source, staged.acquired_at)
            if reduced:
                ledger.count("scenes_thinned", label="reduced")
        notes = [f"{count} {reason}" for reason, count in staged.rejected.items() if count]
        notes += ["no cloud mask"] * (staged.mask is None) + ["thinned to keep up with the feed"] * reduced
        logger.info("%s: stored %d chips%s", read.scene.item, staged.chips, f" ({', '.join(notes)})" if notes else "")
        return True

    def _wait_for_training(self) -> None:
        if self.context.until_idle and not self.context.supervised:
            raise UserError(
                "the buffer is full of chips that have not trained, so the other scenes wait in the ledger; "
                "use `stream-cssl run` to train on them, or raise `buffer.max_size`"
            )
        if not self._was_full:
            logger.info("the buffer is full; waiting for training to free space")
        self._was_full = True
        time.sleep(IDLE_SECONDS)
