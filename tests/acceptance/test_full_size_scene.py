import json
import shutil
import time
from contextlib import suppress

import numpy as np
import psutil

from benchmarks.full_scene import write_full_scene
from stream_cssl import open_buffer
from tests.support.processes import running
from tests.support.servers import nginx

SCENE = "S2B_33TWL_20230813_0_L2A"


def test_a_full_scene_is_sampled_from_few_bytes_in_under_1_gb(series, tmp_path):
    item = write_full_scene(series / SCENE / f"{SCENE}.json", tmp_path / "scene")
    scene_bytes = sum(file.stat().st_size for file in item.parent.iterdir())
    with nginx(item.parent, tmp_path / "nginx") as url:
        source = {"type": "stac", "url": f"{url}/item.json"}
        settings = {"state_dir": "state", "sources": [source], "chips": {"bands": ["red", "green", "blue", "nir"]}}
        (tmp_path / "config.yaml").write_text(json.dumps(settings))
        with running(tmp_path / "config.yaml", "--role", "ingest", "--until-idle") as ingest:
            peak = 0
            while ingest.process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    processes = [psutil.Process(ingest.process.pid), *ingest.descendants]
                    peak = max(peak, sum(process.memory_info().rss for process in processes))
                time.sleep(0.02)
    downloaded = sum(map(int, (tmp_path / "nginx/access.log").read_text().split()))
    shutil.rmtree(item.parent)
    print(f"peak {peak / 1e6:.0f} MB; downloaded {downloaded / 1e6:.0f} of {scene_bytes / 1e6:.0f} MB")

    buffer = open_buffer(tmp_path / "state")
    assert (len(buffer), buffer.resolution) == (1024, 10)
    assert 0.02 <= np.median(buffer[:][:, 0]) <= 0.05
    corners = np.array([buffer.record(index).bounds[:2] for index in range(0, 1024, 16)])
    assert (np.ptp(corners, axis=0) > 60_000).all()
    assert 50e6 < peak < 1e9
    assert downloaded < scene_bytes / 3
