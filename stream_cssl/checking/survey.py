"""Listing each source, cutting a few of its scenes, and estimating what a day brings."""

import tempfile
import time
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from statistics import mean

from pebble import ProcessPool

from stream_cssl.buffer.commit import refuse_other_units
from stream_cssl.buffer.retention import Quota
from stream_cssl.checking.preview import Preview, preview_scene, spread
from stream_cssl.config.schema import Config
from stream_cssl.daemon.readers import reader_pool, result_of
from stream_cssl.daemon.reading import ReadJob
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.layout import ChipLayout
from stream_cssl_connectors.errors import ConnectorError, UnwantedSceneError, as_feed_error
from stream_cssl_connectors.source import Announcement, Listener, SourceSettings

_MOST_SCENES_LISTED = 1000
_LISTING_SECONDS = 60
_DAY_SECONDS = 86400


@dataclass(frozen=True)
class Trial:
    item: str
    preview: Preview | None
    problem: str | None


@dataclass
class SourceSurvey:
    name: str
    error: str | None = None
    scenes: int = 0
    malformed: int = 0
    is_complete: bool = True
    period: tuple[datetime, datetime] | None = None
    trials: list[Trial] = field(default_factory=list)

    @property
    def previews(self) -> list[Preview]:
        return [trial.preview for trial in self.trials if trial.preview]

    def per_day(self) -> dict[str, float] | None:
        """None where the scenes span too little time to tell."""
        days = (self.period[1] - self.period[0]).total_seconds() / _DAY_SECONDS if self.period else 0
        if days < 1 or not self.previews:
            return None
        scenes = (self.scenes - 1) / days
        chips, size = (mean(getattr(preview, name) for preview in self.previews) for name in ("chips", "bytes"))
        return {"scenes": scenes, "chips": scenes * chips, "bytes": scenes * size}


class Surveyor:
    def __init__(self, config: Config, scenes_each: int) -> None:
        self._config, self._scenes_each = config, scenes_each
        with StateDirectory(config.state_dir).ledger() as ledger:
            self._layout = ChipLayout.read(ledger)
        if self._layout:
            self._layout.check(config.chips)

    def run(self) -> list[SourceSurvey]:
        with tempfile.TemporaryDirectory() as scratch:
            pool = reader_pool(1)
            try:
                return [self._survey(settings, pool, Path(scratch) / "scene") for settings in self._config.sources]
            finally:
                pool.stop()
                pool.join()

    def _survey(self, settings: SourceSettings, pool: ProcessPool, scratch: Path) -> SourceSurvey:
        survey = SourceSurvey(settings.label)
        listed = _list(settings, survey)
        dated = sorted((scene for scene in listed if scene.acquired), key=lambda scene: (scene.acquired, scene.item))
        malformed = [scene for scene in listed if not scene.acquired]
        survey.scenes, survey.malformed = len(dated), len(malformed)
        if times := [scene.acquired for scene in dated if scene.acquired]:
            survey.period = times[0], times[-1]
        # The first is the one that would fix the resolution and the units.
        picks = [0, *(1 + at for at in spread(len(dated) - 1, self._scenes_each - 1))] if dated else []
        for scene in [*(dated[at] for at in picks), *malformed[:1]]:
            try:
                survey.trials.append(Trial(scene.item, self._try(settings, scene, pool, scratch), None))
            except UnwantedSceneError:
                continue
            except ConnectorError as error:
                survey.trials.append(Trial(scene.item, None, str(error)))
        return survey

    def _try(self, settings: SourceSettings, scene: Announcement, pool: ProcessPool, scratch: Path) -> Preview:
        config, layout = self._config, self._layout
        resolution = (layout and layout.resolution) or config.chips.resolution
        job = ReadJob(
            settings, scene.payload, config.chips, resolution, Quota.of(config, layout).chips_per_scene, scratch
        )
        preview: Preview = result_of(
            pool.schedule(preview_scene, [job], timeout=config.ingest.scene_timeout.total_seconds()), pool
        )
        refuse_other_units(layout, preview.layout)
        if preview.chips:
            self._layout = preview.layout
        return preview


def _list(settings: SourceSettings, survey: SourceSurvey) -> list[Announcement]:
    found: dict[str, Announcement] = {}
    deadline = time.monotonic() + _LISTING_SECONDS
    try:
        with closing(settings.open(Listener())) as source:
            while True:
                for scene in source.poll():
                    found[scene.key] = scene
                    if len(found) >= _MOST_SCENES_LISTED or time.monotonic() > deadline:
                        survey.is_complete = False
                        return list(found.values())
                if source.drained or found or time.monotonic() > deadline:
                    survey.is_complete = source.drained and not settings.is_stream
                    break
                time.sleep(0.25)
    except Exception as error:
        survey.error = str(as_feed_error(error))
    return list(found.values())
