"""Prometheus metrics. The server exports them all, reading the other roles' from the ledger at each scrape."""

import json
import shutil
import sqlite3
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stream_cssl.config.schema import Config
from stream_cssl.serving.encoders import Encoders
from stream_cssl.serving.loads import device_loads
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.ledger import Ledger
from stream_cssl.state.summary import summarise, tally

PREFIX = "stream_cssl"

# The ledger's counters: help text, then the label and its values. Known values start at 0, so that rate() sees the
# first event.
_COUNTERS: dict[str, tuple[str, ...]] = {
    "chips_stored": ("Chips committed to the buffer",),
    "chips_rejected": ("Chips read and not stored", "reason", "masked", "nodata", "duplicate"),
    "chips_evicted": ("Trained chips evicted for the quota",),
    "scenes_thinned": ("Scenes thinned because the feed outran training", "how", "reduced", "skipped"),
    "scene_retries": ("Scene reads put off after a passing fault",),
    "feed_shifts": ("Shifts found in the feed, whether or not they closed a task",),
    "shards_damaged": ("Damaged shards met while loading a task",),
    "training_steps": ("Training steps", "outcome", "applied", "not_finite"),
    "training_out_of_memory": ("Attempts at a task that ran out of memory",),
    "training_chips": ("Chips passed through training steps",),
    "training_seconds": ("Time spent in training steps",),
    "gate_verdicts": (
        "Candidates, by what the gate found",
        *("outcome", "passed", "not_finite", "collapsed", "below_serving", "below_start"),
    ),
    "space_changes": ("Times that the serving embedding space changed",),
    "role_restarts": ("Restarts by the supervisor", "role", "ingest", "learn", "embed", "serve"),
}


class _ServerCollector(Collector):
    def __init__(self, state: StateDirectory, encoders: Encoders, device: torch.device) -> None:
        self._state, self._encoders, self._device = state, encoders, device

    def collect(self) -> Iterator[Metric]:
        serving = self._encoders.serving
        names = {serving.card.version: 1} if serving else {}
        yield _gauge("serving_info", "The version that answers requests", names, "version")
        spaces = {serving.card.space: 1} if serving else {}
        yield _gauge("space_info", "The embedding space of its answers", spaces, "space")
        yield _gauge("serving_ready", "1 once a version has loaded", serving is not None)
        yield _gauge("serving_stale", "1 while the newest version fails to load", self._encoders.problem is not None)
        created = serving.card.created.timestamp() if serving else None
        yield _gauge("serving_created_timestamp_seconds", "When the serving version was made", created)
        disk = shutil.disk_usage(self._state.root)
        yield _gauge("disk_free_bytes", "On the state directory's disk", disk.free)
        yield _gauge("disk_size_bytes", "Of that disk", disk.total)
        loads = device_loads(self._device)
        yield _gauge("device_busy_ratio", "Of each GPU, or the CPU", {d.name: d.busy for d in loads}, "device")
        yield _gauge("device_memory_ratio", "Its memory in use", {d.name: d.memory for d in loads}, "device")


class _LedgerCollector(Collector):
    def __init__(self, state: StateDirectory, config: Config) -> None:
        self._state, self._config = state, config

    def collect(self) -> Iterator[Metric]:
        # A full disk can make the ledger unreadable, and that is when the other metrics matter most.
        try:
            with self._state.ledger() as ledger:
                metrics = [*self._counters(ledger), *self._pipeline(ledger)]
        except sqlite3.DatabaseError:
            metrics = []
        yield from metrics
        yield _gauge("ledger_up", "1 if the ledger could be read", bool(metrics))

    def _counters(self, ledger: Ledger) -> Iterator[Metric]:
        for name, (text, *labelling) in _COUNTERS.items():
            family = CounterMetricFamily(f"{PREFIX}_{name}", text, labels=labelling[:1])
            counts = ledger.counts(name)
            for value in labelling[1:] or [""]:
                family.add_metric([value] if value else [], counts.get(value, 0))
            yield family
        closed = CounterMetricFamily(f"{PREFIX}_tasks_closed", "Task boundaries", labels=["reason"])
        reasons = dict.fromkeys(("max_chips", "age", "drift", "manual", "quota", "idle"), 0) | tally(
            ledger, "tasks", "reason"
        )
        for reason, count in reasons.items():
            closed.add_metric([reason], count)
        yield closed

    def _pipeline(self, ledger: Ledger) -> Iterator[Metric]:
        now = summarise(ledger)
        scenes = {"stored": now.scenes, "pending": now.pending_scenes, "quarantined": now.quarantined}
        yield _gauge("scenes", "Scenes by state", scenes, "state")
        yield _gauge("newest_scene_timestamp_seconds", "Newest stored acquisition", ledger.fact("newest_scene_at"))
        listed = {source["name"]: source["listed_at"] for source in now.sources if source["listed_at"]}
        up = {source["name"]: source["error"] is None and source["name"] in listed for source in now.sources}
        yield _gauge("source_up", "1 if the source's last poll succeeded", up, "source")
        yield _gauge("source_listed_timestamp_seconds", "The source's last successful poll", listed, "source")
        for key, name, text in (
            ("newest_at", "source_newest_scene_timestamp_seconds", "The source's newest stored acquisition"),
            ("stored_at", "source_stored_timestamp_seconds", "When it last gave a scene, or was first read"),
        ):
            yield _gauge(name, text, {s["name"]: s[key] for s in now.sources if s[key] is not None}, "source")
        lag = {source["name"]: source["lag"] for source in now.sources if source["lag"] is not None}
        yield _gauge("source_lag", "Messages not yet fetched, or scenes still being copied", lag, "source")
        retrying = {source["name"]: source["retrying"] for source in now.sources}
        yield _gauge("source_retrying_scenes", "Scenes put off after a passing fault", retrying, "source")
        gaps = CounterMetricFamily(f"{PREFIX}_source_gaps", "Jumps in a stream's offsets", labels=["source"])
        for source in now.sources:
            gaps.add_metric([source["name"]], source["gaps"])
        yield gaps
        yield _gauge("buffer_chips", "Chips in the buffer", now.chips)
        yield _gauge("buffer_bytes", "Size of the buffer, replay memory included", now.buffer_bytes)
        yield _gauge("buffer_quota_bytes", "buffer.max_size", self._config.buffer.max_size)
        yield _gauge("buffer_full", "1 while ingest waits for training to free space", now.buffer_full)
        yield _gauge("memory_chips", "Chips in the replay memory", now.memory_chips)
        yield _gauge("untrained_chips", "Chips that have yet to train", now.untrained_chips)
        waiting = now.unembedded_chips if self._config.embeddings.enabled else None
        yield _gauge("unembedded_chips", "Chips that wait for the embed role", waiting)
        yield _gauge("open_chips", "Chips that are in no task yet", now.open_chips)
        yield _gauge("drift_score", "How new the last three scenes are; above 1 is a shift", ledger.fact("drift_score"))
        yield _gauge("tasks", "Tasks by state", now.tasks_by_state, "state")
        yield _gauge("versions", "Published versions", now.versions)
        yield _gauge("gate_held_back_in_a_row", "Candidates refused since one passed", now.held_back_in_a_row)
        scores = json.loads(ledger.value("SELECT scores FROM versions ORDER BY number DESC LIMIT 1") or "{}")
        lost = scores.pop("points_lost", None)
        yield _gauge("space_points_lost", "By the newest version, in an index of its space's first", lost)
        yield _gauge("gate_score", "The newest candidate's score, and its references'", scores, "encoder")
        begun = [task for task in now.recent_tasks if task["steps"]]
        task = begun[-1] if begun else {}
        yield _gauge("training_task", "The task in training, or the last one", task.get("id"))
        yield _gauge(
            "training_progress_ratio", "Share of its steps done", task["step"] / task["steps"] if task else None
        )
        yield _gauge("training_loss", "Its latest loss terms", task.get("losses", {}), "term")


def _gauge(name: str, text: str, value: float | Mapping[str, float] | None, label: str | None = None) -> Metric:
    family = GaugeMetricFamily(f"{PREFIX}_{name}", text, labels=[label] if label else [])
    if isinstance(value, Mapping):
        for key, number in value.items():
            family.add_metric([key], float(number))
    elif value is not None:
        family.add_metric([], float(value))
    return family


class Metrics:
    def __init__(self, config: Config, copy: Path | None, encoders: Encoders, device: torch.device) -> None:
        disable_created_metrics()
        self.registry = registry = CollectorRegistry()
        state = StateDirectory(copy or config.state_dir)
        registry.register(_ServerCollector(state, encoders, device))
        if copy is None:
            registry.register(_LedgerCollector(state, config))
        ProcessCollector(namespace=f"{PREFIX}_server", registry=registry)
        self.requests = Counter(f"{PREFIX}_http_requests", "HTTP requests", ["route", "status"], registry=registry)
        self.latency = Histogram(f"{PREFIX}_http_request_seconds", "Time to answer", ["route"], registry=registry)
        self.embedded = Counter(f"{PREFIX}_embedded_chips", "Chips embedded over HTTP", registry=registry)
        self.batches = Counter(f"{PREFIX}_embedded_batches", "Passes that they took", registry=registry)


class MeasureRequests:
    """Labels by route, not by path, so that no client can add series."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, note_status)
        finally:
            if scope["type"] == "http":
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.requests.labels(route, status).inc()
                self._metrics.latency.labels(route).observe(time.perf_counter() - began)
