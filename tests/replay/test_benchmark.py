import csv
import json
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier

import stream_cssl
from stream_cssl import UserError
from stream_cssl.replay.request import Request
from stream_cssl.replay.scenes import published
from stream_cssl.replay.scenes.benchmark import Benchmark
from stream_cssl.replay.scenes.boundaries import count_outcomes
from stream_cssl.replay.scenes.page import render_page
from stream_cssl.replay.scenes.plan import choose_work
from stream_cssl.replay.scenes.presets import resolve_settings
from stream_cssl.replay.workspace import Workspace
from tests.learning.test_update import DEVICES
from tests.replay.test_data import write_tiff
from tests.support.class_folders import write_classes
from tests.support.feeds import flip_a_bit
from tests.support.processes import THIS_CHECKOUT, cli, eventually

TINY = ["backbone=test_resnet", "projector_size=32", "tasks=3", "neighbours=1"]
MARKUP = r"<img src=x onerror=alert(1)> $\frac$ 森林"


def arguments(data, out, *more, overrides=(), dataset="folder"):
    options = [part for override in (*TINY, *overrides) for part in ("--set", override)]
    return ["replay-benchmark", dataset, "--data", data, "--out", out, "--preset", "smoke", *options, *more]


def run(data, out, methods="decoupled", *overrides, recipe="default"):
    settings = resolve_settings("smoke", recipe, [*TINY, *overrides])
    request = Request("folder", data, out, out / "cache", "smoke", recipe, settings, *choose_work(methods, None), 1)
    return Benchmark(request).run()


def read_results(out):
    return json.loads((out / "results.json").read_text())


def weights(out):
    return {card.parent.name: json.loads(card.read_text())["checksum"] for card in out.glob("encoders/*/card.json")}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("data"), [*"abcde", MARKUP], 20, 32)


@pytest.fixture(scope="module")
def whole(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    return out, cli(*arguments(data, out, "--seeds", 2))


def test_one_command_runs_the_whole_study(whole):
    out, process = whole
    results = read_results(out)
    assert process.stderr.startswith("Estimated time: ")
    assert list(results["methods"]) == ["frozen", "finetune", "cbt", "cassle", "decoupled", "joint"]
    assert list(results["sweep"]) == ["0.5", "0.6", "0.7", "0.8", "0.9"]
    assert list(results["controls"]) == ["lambda_0.1", "all_common", "no_specific"]
    assert len(set(weights(out).values())) == 2 * 9
    trained = [summary for name, summary in results["methods"].items() if name != "frozen"]
    assert len({tuple(summary["task_incremental"]["matrix"][0]) for summary in trained}) == 1
    assert all(summary["accuracy"] > 2 * 100 / 6 and summary["train_seconds"] > 0 for summary in trained)
    assert results["methods"]["frozen"]["task_incremental"]["forgetting"] == [None, 0, 0]
    assert results["versions"]["torch"] in torch.__version__
    assert results["published"] is None


def test_the_exported_encoder_and_file_lists_give_the_reported_matrices(data, whole):
    out, results = whole[0], read_results(whole[0])
    encoder, parts = stream_cssl.load_encoder(out / "encoders" / "decoupled-seed1"), {}
    for part in ("train", "test"):
        files = [data / line for line in (out / "splits" / f"{part}.txt").read_text().splitlines()]
        images = np.stack([np.array(Image.open(file)) for file in files]).transpose(0, 3, 1, 2) / 255
        parts[part] = encoder(images).numpy(), np.array([file.parent.name for file in files])

    def accuracy(classes):
        bank, queries = ([array[np.isin(part[1], classes)] for array in part] for part in parts.values())
        return pytest.approx(100 * KNeighborsClassifier(1, metric="cosine").fit(*bank).score(*queries))

    tasks, reported = results["dataset"]["tasks_by_seed"]["1"], results["methods"]["decoupled"]["by_seed"]["1"]
    assert reported["task_incremental"]["matrix"][-1] == [accuracy(task) for task in tasks]
    assert reported["class_incremental"]["matrix"][-1] == [accuracy(np.ravel(tasks[:end])) for end in (1, 2, 3)]
    assert reported["accuracy"] == accuracy(np.ravel(tasks))


def test_the_csv_files_hold_the_results(whole):
    cassle = read_results(whole[0])["methods"]["cassle"]
    summary, metrics = (csv.reader((whole[0] / f"{n}.csv").read_text().splitlines()) for n in ("summary", "metrics"))
    assert {row[0]: row[1] for row in summary}["cassle"] == str(round(cassle["accuracy"], 4))
    value = round(cassle["by_seed"]["1"]["class_incremental"]["matrix"][2][1], 4)
    assert ["methods", "cassle", "1", "class_incremental.matrix", "3", "2", str(value)] in list(metrics)


def test_the_page_stands_alone_and_keeps_names_as_text(whole):
    page = (whole[0] / "report.html").read_text()
    assert [source[:14] for source in re.findall(r'<img src="([^"]*)', page)] == ["data:image/png"] * 5
    assert all(f"Table {number}." in page for number in ("I", "II", "III"))
    assert "&lt;img src=x" in page
    assert not re.search("<img src=x|<script|https?:|class=.published", page)
    beside = read_results(whole[0]) | {"published": {"methods": published.METHODS, "sweep": published.SWEEP}}
    assert {"89.71", "93.40", "86.59"} < set(re.findall(r">([\d.]+)</td>", render_page(beside, {})))


def test_a_killed_run_resumes_to_the_same_result(data, tmp_path):
    def command(out, *overrides):
        return arguments(data, out, "--methods", "cbt", overrides=["steps=20", "views=barlow", *overrides])

    killed = tmp_path / "killed"
    with subprocess.Popen([*THIS_CHECKOUT, *map(str, command(killed, "checkpoint_every=0.01s"))]) as process:
        eventually(lambda: list(killed.glob("work/*task2*/checkpoint-*")) or process.poll() is not None)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    resumed = cli(*command(killed)).stderr
    assert "task 2 resumes at step" in resumed
    assert "task 1" not in resumed
    cli(*command(tmp_path / "clean"))
    assert weights(killed) == weights(tmp_path / "clean")
    matrices = [read_results(out)["methods"]["cbt"]["class_incremental"] for out in (killed, tmp_path / "clean")]
    assert matrices[0] == matrices[1]


def test_damaged_work_is_done_again_and_methods_can_be_added(data, tmp_path):
    run(data, tmp_path / "grown")
    for model in tmp_path.glob("grown/work/*/model-*"):
        flip_a_bit(model)
    run(data, tmp_path / "grown", "decoupled,joint")
    run(data, tmp_path / "clean", "decoupled,joint")
    assert weights(tmp_path / "grown") == weights(tmp_path / "clean")


def test_training_sees_neither_test_nor_validation_images(data, tmp_path):
    run(data, tmp_path / "first", "cbt,joint")
    changed = shutil.copytree(data, tmp_path / "changed")
    for part in ("validation", "test"):
        for line in (tmp_path / "first" / "splits" / f"{part}.txt").read_text().splitlines():
            Image.new("RGB", (32, 32)).save(changed / line)
    assert run(changed, tmp_path / "second", "cbt,joint")["methods"]["joint"]["accuracy"] == pytest.approx(100 / 6)
    assert weights(tmp_path / "first") == weights(tmp_path / "second")
    with pytest.raises(UserError, match="images' checksum"):
        run(changed, tmp_path / "first")


def test_an_output_folder_is_never_mixed_up(data, whole, tmp_path):
    with pytest.raises(UserError, match=r"train\.steps was 2, and now it is 3"):
        run(data, whole[0], "decoupled", "steps=3")
    with Workspace(whole[0]).locked(), pytest.raises(UserError, match="another run"):
        run(data, whole[0])
    (tmp_path / "work").mkdir()
    (tmp_path / "results.json").write_text("someone's")
    with pytest.raises(UserError, match=r"already holds results\.json"):
        run(data, tmp_path)


def test_divergence_is_an_error_with_a_remedy(data, tmp_path):
    with pytest.raises(UserError, match=r"diverged.*learning_rate"):
        run(data, tmp_path, "decoupled", "learning_rate=1e30")


@pytest.mark.parametrize("device", DEVICES)
def test_multiband_files_of_mixed_sizes_under_the_papers_recipe(tmp_path, device):
    random = np.random.default_rng(0)
    for label, number in np.ndindex(6, 6):
        (tmp_path / "data" / str(label)).mkdir(parents=True, exist_ok=True)
        pixels = random.normal(2000, 100, (6, 20 + number, 30)) + 2000 * (np.arange(6) == label)[:, None, None]
        write_tiff(tmp_path / "data" / str(label) / f"{number}.tif", pixels.astype(np.uint16))
    overrides = f"device={device}", "score_on=validation", "joint=afresh"
    results = run(tmp_path / "data", tmp_path / "out", "cassle,joint", *overrides, recipe="paper")
    assert results["methods"]["cassle"]["accuracy"] == results["methods"]["joint"]["accuracy"] == 100
    card = json.loads((tmp_path / "out" / "encoders" / "cassle-seed0" / "card.json").read_text())
    assert sorted(round(mean, -3) for mean in card["normalisation"]["mean"]) == [2000] * 4 + [3000] * 2


@pytest.mark.parametrize(("dataset", "archive"), [("eurosat", "27,000 in 10"), ("resisc45", "31,500 in 45")])
def test_real_images(real_data, tmp_path, dataset, archive):
    process = cli(*arguments(real_data, tmp_path, "--methods", "decoupled", dataset=dataset))
    assert archive in process.stderr
    assert archive in (tmp_path / "report.html").read_text()
    assert read_results(tmp_path)["methods"]["decoupled"]["accuracy"] > 13  # guessing gives 10


def test_the_benchmark_needs_no_gdal_zarr_or_kafka():
    blocked = "import sys; sys.modules.update(dict.fromkeys(['rasterio', 'zarr', 'kafka']))"
    subprocess.run([sys.executable, "-c", f"{blocked}; import stream_cssl.replay.scenes.benchmark"], check=True)


def test_the_frozen_encoders_best_size_is_chosen_on_validation_images(data, tmp_path):
    def frozen(size, part):
        results = run(data, tmp_path / f"{size}-{part}", "frozen", f"input_size={size}", f"score_on={part}", *sizes)
        return results["methods"]["frozen"]["accuracy"], results["frozen_best"]

    sizes = ["frozen_sizes=8,32"]
    small, large = frozen(8, "validation")[0], frozen(32, "validation")[0]
    best = 8 if small >= large else 32
    accuracy, reported = frozen(best, "test")
    assert reported["by_seed"][0]["validation"] == {"8": small, "32": large}
    assert (reported["input_sizes"], reported["accuracy"]) == ([best], accuracy)
    assert f"frozen at its best size, {best} px" in (tmp_path / f"{best}-test" / "report.html").read_text()


def test_boundaries_are_found_without_labels(whole):
    out, process = whole
    found = read_results(out)["boundaries"]
    assert found["shifts"] == 6 == sum(len(feed["true"]) for feed in found["by_seed"].values())
    assert found["found"] >= 4
    assert f"boundaries: {found['found']} of 6 shifts" in process.stdout
    assert 'id="boundaries"' in (out / "report.html").read_text()


def test_a_late_or_second_alarm_is_false():
    alarms = [{"boundary": at - 2, "seen_at": at} for at in (5, 12, 21, 22, 33)]
    outcomes = count_outcomes([10, 20, 30], alarms, ["ordinary"] * 40 + ["cloudy"] * 4)
    assert outcomes == {"shifts": 3, "found": 2, "exact": 1, "false_alarms": 3, "unchanged_scenes": 31}
