"""Six real Sentinel-2 scenes through the whole daemon, installed as a user installs it."""

import json
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest
import rasterio
import requests

import stream_cssl
from tests.support.processes import cli, eventually, npy, running, status
from tests.support.servers import nginx, pgstac, program, prometheus

ROOT = Path(__file__).parents[2]


@pytest.fixture
def command(request, series, tmp_path_factory):
    """The project in a new environment, which borrows only this one's third-party packages."""
    folder = tmp_path_factory.mktemp(request.param)
    source = folder / "source"
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    if request.param == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source], check=True)
        (target,) = folder.glob("*.whl")
    else:
        for step in (["init", "-q"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-qm", "."]):
            subprocess.run(["git", *step], cwd=source, check=True)
        target = f"git+{source.as_uri()}"

    venv.create(folder / "venv")
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    install = ["install", "-q", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", target]
    subprocess.run([folder / "venv/bin/python", "-m", "pip", *install], check=True, cwd=folder)
    shutil.rmtree(source)
    where = [folder / "venv/bin/python", "-c", "import stream_cssl_connectors as c; print(c.__file__)"]
    assert subprocess.check_output(where, cwd=folder, text=True).startswith(str(packages))
    return [folder / "venv/bin/stream-cssl"]


def configure(folder, **source):
    settings = {
        "state_dir": "state",
        "sources": [{"type": "stac", "poll_every": "1s", **source}],
        "chips": {"size": 32, "min_clear": 0.9},
        "schedule": {"min_chips": 500, "max_chips": 1000},
        "encoder": {"backbone": "test_resnet", "weights": "none", "input_size": 32},
        "train": {"epochs": 1, "projector_size": 256},
        "gate": {"tolerance": 100},  # one epoch from random weights is better or worse by chance
        "serve": {"port": 0},
    }
    (folder / "config.yaml").write_text(json.dumps(settings))
    return folder / "config.yaml"


def check_outcome(folder, now):
    buffer = stream_cssl.open_buffer(folder / "state")
    assert (now["scenes"], now["quarantined"]) == (6, 0)
    assert 2600 <= now["chips"] == len(buffer) <= 3000
    assert 0.02 <= np.median(buffer[:][:, 0]) <= 0.05
    card = json.loads((folder / "state/encoders/v0002/card.json").read_text())
    assert (card["teacher"], card["resolution"]) == ("v0001", 120)
    assert card["losses"]["common"] > 0
    return buffer


def modification_times(folder):
    files = (*folder.glob("state/buffer.zarr/**/*"), *folder.glob("state/encoders/**/*"))
    return {file: file.stat().st_mtime_ns for file in files}


@pytest.mark.parametrize("command", ["git"], indirect=True)
def test_a_static_collection(command, series, tmp_path):
    config = configure(tmp_path, url=str(series / "collection.json"))
    cli("run", config, "--until-idle", command=command, cwd=tmp_path)
    now, files = status(config, command=command), modification_times(tmp_path)
    buffer = check_outcome(tmp_path, now)
    assert [task["reason"] for task in now["recent_tasks"]] == ["max_chips", "max_chips", "idle"]

    for index in range(0, len(buffer), 97):
        record, valid = buffer.record(index), buffer.valid(index)
        with rasterio.open(series / record.item / "B04.tif") as file:
            row, column = file.index(record.bounds[0] + 61, record.bounds[3] - 61)
            stored = file.read(1, window=((row, row + 32), (column, column + 32)), boundless=True)
        np.testing.assert_allclose(buffer[index][0][valid], stored[valid] * 1e-4, atol=1e-6)

    cli("run", config, "--until-idle", command=command, cwd=tmp_path)
    assert modification_times(tmp_path) == files
    assert status(config, command=command)["recent_tasks"] == now["recent_tasks"]


@pytest.mark.parametrize("command", ["wheel"], indirect=True)
def test_a_growing_api_scraped_by_prometheus(command, series, tmp_path):
    items = sorted((json.loads(path.read_text()) for path in series.glob("*/*.json")), key=lambda item: item["id"])
    with nginx(series, tmp_path / "nginx") as files, pgstac() as api:
        collection = json.loads((series / "collection.json").read_text()) | {"links": []}
        requests.post(f"{api}/collections", json=collection, timeout=30).raise_for_status()

        def publish(item):
            for asset in item["assets"].values():
                asset["href"] = f"{files}/{item['id']}/{asset['href'][2:]}"
            url = f"{api}/collections/sentinel-2-l2a/items"
            requests.post(url, json=item | {"links": []}, timeout=30).raise_for_status()

        misspelt = configure(tmp_path, url=api, collections=["sentinel2-l2a"])
        assert "has no collection" in cli("ingest", misspelt, command=command, expect=1).stderr

        config = configure(
            tmp_path, url=api, collections=["sentinel-2-l2a"], bbox=[14.9, 45, 16.5, 47], since="2023-08-01"
        )
        # The later items come first, so the rest arrive as a back-fill.
        for item in items[3:]:
            publish(item)
        with running(config, command=command) as daemon, prometheus(daemon.url, tmp_path / "prometheus") as query:
            daemon.wait_for("now serving v0001")
            for item in items[:3]:
                publish(item)
            daemon.wait_for("now serving v0002")
            eventually(lambda: query('stream_cssl_scenes{state="stored"}') == [6])
            now = status(config, command=command)
            chips = check_outcome(tmp_path, now)[:8]

            answer = requests.post(f"{daemon.url}/v1/embed", npy(chips), timeout=60).json()
            encoder = stream_cssl.load_encoder(tmp_path / "state/encoders" / answer["version"])
            np.testing.assert_allclose(answer["embeddings"], encoder(chips), atol=1e-4)
            eventually(lambda: query("stream_cssl_embedded_chips_total") == [8])
            assert query("stream_cssl_buffer_chips") == [now["chips"]]
            assert query('stream_cssl_tasks{state="trained"}') == [2]
            assert query('stream_cssl_training_loss{term="common"} > 0')
            exposition = requests.get(f"{daemon.url}/metrics", timeout=30).content
            subprocess.run([program("promtool"), "check", "metrics"], input=exposition, check=True)
            daemon.stop()

        stored, downloads = modification_times(tmp_path), (tmp_path / "nginx/access.log").read_text()
        with running(config, command=command) as daemon:
            daemon.wait_for("0 new scenes")
            daemon.wait_for("now serving v0002")
            daemon.stop()
        assert (tmp_path / "nginx/access.log").read_text() == downloads
        assert modification_times(tmp_path) == stored
