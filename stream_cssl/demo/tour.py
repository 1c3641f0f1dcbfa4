"""The demo's story: the real daemon follows a feed whose land cover changes, and answers a request."""

import io
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import requests

from stream_cssl.buffer.view import Buffer
from stream_cssl.config.loading import load_config
from stream_cssl.daemon.stopping import Stopped, StopSignal
from stream_cssl.daemon.supervisor import Supervisor
from stream_cssl.demo.feed import GeneratedFeed
from stream_cssl.demo.landscapes import LAND_COVERS
from stream_cssl.demo.picture import draw
from stream_cssl.errors import UserError
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import remove
from stream_cssl.state.summary import summarise

logger = logging.getLogger(__name__)

_MARK = "# Written by `stream-cssl demo`, which replaces this folder's feed and state each time it runs.\n"
_CONFIG = """\
state_dir: state
sources:
  - {type: stac, name: generated, url: feed/catalog.json, poll_every: 1s}
chips: {size: 32, max_per_scene: 256}
schedule: {min_chips: 512, max_chips: 512}
encoder: {backbone: resnet18, weights: none, input_size: 32}
train: {epochs: 4, batch_size: 64, projector_size: 256}
serve: {port: 0}  # any free port
"""
_OUTPUTS = ("demo.yaml", "feed", "state", "chip.npy", "demo.png")
_SCENES_PER_LAND_COVER = 2
_SCENE_PIXELS = 640
_PATIENCE_SECONDS = 900


def demo(out: Path, stop: StopSignal) -> str:
    _make_way(out)
    (out / "demo.yaml").write_text(_MARK + _CONFIG)
    config = load_config(out / "demo.yaml")
    state, feed = StateDirectory(config.state_dir), GeneratedFeed(out / "feed")
    logger.info("demo: the scenes are generated, not real imagery, and the encoder starts from random weights")
    supervisor = Supervisor(config, until_idle=False, stop=stop)
    with ThreadPoolExecutor(1) as thread:
        visit = thread.submit(_feed_and_ask, feed, state, out / "chip.npy", stop)
        visit.add_done_callback(lambda _: setattr(stop, "requested", True))
        try:
            supervisor.run()
        except Stopped:
            pass
        finally:
            stop.requested = True
    answer = visit.result()
    draw(state, out / "demo.png")
    first_values = ", ".join(f"{value:.3f}" for value in answer["embeddings"][0][:3])
    return (
        f"\nThe daemon learned from {len(Buffer(state)):,} generated chips in {len(LAND_COVERS)} tasks, "
        "each distilled from the one before.\n"
        f"POST /v1/embed with {out / 'chip.npy'} was answered by {answer['version']}: "
        f"[{first_values}, ...], {len(answer['embeddings'][0])} values.\n"
        f"Chips and training curves: {out / 'demo.png'}\n"
        "Next, live Sentinel-2: `stream-cssl run configs/earth-search.yaml` in a clone, or `stream-cssl init` anywhere."
    )


def _make_way(out: Path) -> None:
    """Only what an earlier demo wrote may be replaced."""
    present = [out / name for name in _OUTPUTS if (out / name).exists()]
    ours = (out / "demo.yaml").is_file() and (out / "demo.yaml").read_bytes() == (_MARK + _CONFIG).encode()
    if present and not ours:
        raise UserError(f"{present[0]} is not as a demo left it, so it stays; choose another folder with --out")
    if (out / "state" / "locks").is_dir():
        with StateDirectory(out / "state").lock("supervisor"):
            pass
    for path in reversed(present):
        remove(path)
    out.mkdir(parents=True, exist_ok=True)


def _feed_and_ask(feed: GeneratedFeed, state: StateDirectory, chip_file: Path, stop: StopSignal) -> dict[str, Any]:
    deadline = time.monotonic() + _PATIENCE_SECONDS

    def pause() -> None:
        stop.check()
        if time.monotonic() > deadline:
            raise UserError("the demo's daemon did not finish in 15 minutes; see the log above")
        time.sleep(0.2)

    acquired = datetime(2026, 1, 1, 10, tzinfo=UTC)
    with state.ledger() as ledger, requests.Session() as http:
        for task, land_cover in enumerate(LAND_COVERS, start=1):
            logger.info("demo: the feed now shows %s", land_cover)
            for _ in range(_SCENES_PER_LAND_COVER):
                acquired += timedelta(days=5)
                feed.add_scene(land_cover, acquired, _SCENE_PIXELS)
            while summarise(ledger).versions < task:
                pause()

        body = io.BytesIO()
        np.save(body, Buffer(state)[-1])
        chip_file.write_bytes(body.getvalue())
        http.trust_env = False  # a proxy cannot reach our loopback
        while True:
            if address := ledger.fact("address"):
                answer: dict[str, Any] = http.post(f"{address}/v1/embed", body.getvalue(), timeout=60).json()
                if answer.get("version") == ledger.fact("serving"):
                    return answer
            pause()
