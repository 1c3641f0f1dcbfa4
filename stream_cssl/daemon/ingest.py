"""The ingest role: readers cut scenes in parallel, and this one process commits them in order."""

import logging
import multiprocessing
import time
from collections import deque
from concurrent.futures import Future, wait
from dataclasses import dataclass

from pebble import ProcessExpired, ProcessPool

from stream_cssl.buffer.commit import StagedScene, check_units, commit_scene, drop_duplicates
from stream_cssl.buffer.retention import Quota, make_room
from stream_cssl.buffer.store import sweep
from stream_cssl.config.schema import Config
from stream_cssl.daemon.polling import Poller
from stream_cssl.daemon.reading import ReadJob, read_scene, start_reader
from stream_cssl.daemon.role import IDLE_SECONDS, Role, RoleContext
from stream_cssl.errors import UserError
from stream_cssl.scheduling.thinning import chips_allowed
from stream_cssl.state import scenes
from stream_cssl.state.durable import remove
from stream_cssl.state.layout import ChipLayout
from stream_cssl.state.ledger import Ledger
from stream_cssl.state.summary import untrained_chips
from stream_cssl_connectors.errors import UnreachableSceneError, UnusableSceneError, printable

logger = logging.getLogger(__name__)

_SCENES_PER_READER_LIFE = 100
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
        self._poller = Poller(config, ledger)
        self._sources = {settings.label: settings for settings in config.sources}
        self._reads: deque[_Read] = deque()
        self._deferred_now: set[int] = set()
        self._was_full = False
        # Starts its processes with the first job.
        self._pool = ProcessPool(
            config.ingest.readers, _SCENES_PER_READER_LIFE, start_reader, context=multiprocessing.get_context("spawn")
        )

    def run(self) -> None:
        try:
            self._poller.poll_due_sources()
            while self._start_reads() or not self.context.until_idle:
                self.context.stop.check()
                if not self._reads:
                    time.sleep(IDLE_SECONDS)
                elif wait([self._reads[0].future], IDLE_SECONDS).done and self._settle(self._reads[0]):
                    remove(self._reads.popleft().job.folder)
                if not self.context.until_idle:
                    self._poller.poll_due_sources()
        finally:
            self._pool.stop()
            self._pool.join()
            self.state.clear_staging("ingest")
        problems = [f"source {name} could not be listed: {error}" for name, error in self._poller.errors.items()]
        if self._deferred_now:
            problems.append(f"{len(self._deferred_now)} scene(s) could not be read for now, and wait for the next run")
        if problems:
            raise UserError("; ".join(problems))

    def _start_reads(self) -> bool:
        """Keep the readers busy. False when there is nothing to read."""
        config, ledger = self.config, self.ledger
        layout = ChipLayout.read(ledger)
        resolution = layout.resolution if layout else config.chips.resolution
        # Until one scene has fixed the resolution, the next cannot be cut.
        capacity = 2 * config.ingest.readers if resolution else 1
        per_scene = Quota.of(config, layout).chips_per_scene
        # A run that will exit gives every waiting scene one try, whenever its retry was due.
        now = float("inf") if self.context.until_idle else time.time()
        while len(self._reads) < capacity:
            busy = self._deferred_now | {read.scene.id for read in self._reads}
            scene = scenes.next_due(ledger, now, busy)
            if scene is None:
                break
            limit = chips_allowed(
                scene.id, scene.allowance, untrained_chips(ledger), config.schedule.backlog_chips, per_scene
            )
            if not limit:
                logger.warning("%s: skipped, because the feed outruns training (`schedule.backlog_chips`)", scene.item)
                scenes.skip_as_thinned(ledger, scene)
                continue
            folder = self.state.staging("ingest") / str(scene.id)
            job = ReadJob(self._sources[scene.source], scene.payload, config.chips, resolution, limit, folder)
            future = self._pool.schedule(read_scene, [job], timeout=config.ingest.scene_timeout.total_seconds())
            self._reads.append(_Read(scene, job, limit < per_scene, future))
        return bool(self._reads)

    def _settle(self, read: _Read) -> bool:
        """Store the scene, put it off or set it aside. False while it waits for room."""
        try:
            staged = read.future.result()
            check_units(self.ledger, staged)
        except UnusableSceneError as error:
            self._give_up_after(1, read, str(error))
        except TimeoutError:
            self._give_up_after(_ATTEMPTS_WHEN_THE_READER_DIES, read, "reading outlasted `ingest.scene_timeout`")
        except ProcessExpired as error:
            self._give_up_after(_ATTEMPTS_WHEN_THE_READER_DIES, read, f"its reader died with code {error.exitcode}")
        except (UnreachableSceneError, OSError) as error:
            self._give_up_after(_ATTEMPTS_WHEN_UNREACHABLE, read, str(error))
        except Exception as error:
            if not self._pool.active:
                raise  # the pool broke, which is no fault of the scene
            self._give_up_after(1, read, f"it could not be read ({type(error).__name__}: {error})")
        else:
            return self._store(read, staged)
        return True

    def _give_up_after(self, attempts: int, read: _Read, reason: str) -> None:
        if read.scene.attempts + 1 >= attempts:
            scenes.quarantine(self.ledger, read.scene, reason)
            logger.warning("%s: quarantined: %s", read.scene.item, printable(reason))
        else:
            scenes.defer(self.ledger, read.scene, reason)
            logger.warning("%s: will be tried again: %s", read.scene.item, printable(reason))
            if self.context.until_idle:
                self._deferred_now.add(read.scene.id)

    def _store(self, read: _Read, staged: StagedScene) -> bool:
        ledger = self.ledger
        reduced = read.thinned and staged.chips + staged.rejected.get("duplicate", 0) >= read.job.limit
        drop_duplicates(ledger, staged)
        quota = Quota.of(self.config, staged.layout)
        if staged.bytes > quota.feed_bytes:
            self._give_up_after(1, read, "its chips alone exceed `buffer.max_size`; lower `chips.max_per_scene`")
            return True
        if not make_room(self.state, ledger, quota, staged.bytes):
            self._wait_for_training()
            return False
        self._was_full = False
        with ledger.transaction():
            commit_scene(self.state, ledger, read.scene.id, staged)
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
