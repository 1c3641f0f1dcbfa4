import csv
import re

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

import stream_cssl
from stream_cssl import UserError
from stream_cssl.errors import DamagedDataError
from stream_cssl.replay.request import Request
from stream_cssl.replay.voc.benchmark import Benchmark
from stream_cssl.replay.voc.plan import STUDIES, choose_work
from stream_cssl.replay.voc.presets import resolve_settings
from stream_cssl.replay.voc.published import published_figures
from stream_cssl.replay.voc.results import summaries_in
from stream_cssl.segmentation.training import Training
from tests.daemon.test_learn import stocked
from tests.replay.test_benchmark import MARKUP, read_results
from tests.replay.test_data import write_tiff
from tests.support.feeds import flip_a_bit
from tests.support.masked_folders import painted, quarters, write_masked
from tests.support.processes import cli

TINY = ["backbone=test_resnet", "batch_size=8", "precision=fp32", "learning_rate=0.02"]
VALUES = (10, 20, 30, 40)


def run(data, out, methods, *overrides, studies=None, recipe="default"):
    settings = resolve_settings("smoke", recipe, [*TINY, *overrides])
    request = Request("voc", data, out, out / "cache", "smoke", recipe, settings, *choose_work(methods, studies), 1)
    return Benchmark(request).run()


def models(out):
    return {file.parent.name: file.read_bytes() for file in out.glob("models/*/model.safetensors")}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = write_masked(tmp_path_factory.mktemp("data"), values=VALUES)
    (root / "classes.txt").write_text(f"30 water\n10 {MARKUP}\n20 =1+1\n40 town")
    return root


@pytest.fixture(scope="module")
def whole(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    options = [part for override in (*TINY, "epochs=2") for part in ("--set", override)]
    return out, cli("replay-benchmark", "VOC", "--data", data, "--out", out, "--preset", "smoke", *options)


def test_one_command_fills_every_table_of_the_paper(whole):
    results = read_results(whole[0])
    filled = {".".join(path) for study in STUDIES for path, _ in summaries_in(results[study], (study,))}
    assert filled >= {*published_figures(), "layers.disjoint.mas+unce", "layers.architectures.unet"}
    assert whole[1].stderr.count("fpn, overlapped, step 0: miou") == 1
    assert len(set(models(whole[0]).values())) == 7
    assert results["published"] is None
    metrics = list(csv.reader((whole[0] / "metrics.csv").read_text().splitlines()))
    assert ["methods", "mib", "0", "miou.old", "", str(round(results["methods"]["mib"]["miou"]["old"], 4))] in metrics


def test_the_page_stands_alone_and_keeps_names_as_text(whole):
    page = (whole[0] / "report.html").read_text()
    assert [source[:14] for source in re.findall(r'<img src="([^"]*)', page)] == ["data:image/png"] * 7
    assert "&lt;img src=x" in page
    assert "<img src=x" not in page
    assert "Not run" not in page


def test_the_exported_model_and_file_list_give_the_reported_iou(data, whole):
    out = whole[0]
    model, files = (
        stream_cssl.load_segmenter(out / "models/offline-seed0"),
        (out / "splits/test.txt").read_text().split(),
    )
    predicted = [model.segment(np.array(Image.open(data / file)).transpose(2, 0, 1)) for file in files]
    truth = [np.array(Image.open(data / file.replace("images", "masks"))) for file in files]
    iou = 100 * jaccard_score(np.ravel(truth), np.ravel(predicted), labels=[0, 30, 10, 20, 40], average=None)
    assert read_results(out)["methods"]["offline"]["iou"] == pytest.approx(iou, abs=0.1)
    assert len(np.unique(predicted)) > 1
    assert model.classes[:2] == ("background", "water")


def test_a_stopped_run_resumes_to_the_same_models(data, tmp_path, monkeypatch, capsys):
    options = "ewc,replay", "split=2-1", "epochs=2", "checkpoint_every=0.000001s"
    expected, step, taken = run(data, tmp_path / "whole", *options, recipe="paper"), Training.step, []

    def interrupted(training):
        taken.append(training.steps_taken)
        if len(taken) % 7 == 0:
            raise KeyboardInterrupt
        return step(training)

    with monkeypatch.context() as patched:
        patched.setattr(Training, "step", interrupted)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                run(data, tmp_path / "stopped", *options, recipe="paper")
    resumed = run(data, tmp_path / "stopped", *options, recipe="paper")
    assert "ewc, ce, step 1 resumes at step 1" in capsys.readouterr().err
    assert models(tmp_path / "stopped") == models(tmp_path / "whole")
    assert resumed["methods"]["ewc"]["miou_by_step"] == expected["methods"]["ewc"]["miou_by_step"]
    with pytest.raises(UserError, match=r"train\.epochs was 2"):
        run(data, tmp_path / "stopped", *options, "epochs=3", recipe="paper")

    flip_a_bit(tmp_path / "whole/models/ewc-seed0/model.safetensors")
    with pytest.raises(DamagedDataError):
        stream_cssl.load_segmenter(tmp_path / "whole/models/ewc-seed0")


def test_a_decoder_on_a_published_version_reads_its_bands_from_geotiffs(feed, tmp_path):
    stocked(feed, 1).learn()
    version, data = feed.state.encoders / "v0001", tmp_path / "land"
    for folder in ("images", "masks"):
        (data / folder).mkdir(parents=True)
    for number in range(20):
        write_tiff(data / f"images/{number}.tif", 20 * painted(quarters(number), 4).astype(np.uint16))
        write_tiff(data / f"masks/{number}.tif", quarters(number)[None])
    with pytest.raises(UserError, match="no band named red"):
        run(data, tmp_path / "out", "offline", f"weights={version}")
    frozen = "backbone_rate_share=1e-12", "bands=B02,B03,B04,B08", "epochs=15"
    results = run(data, tmp_path / "out", "offline", f"weights={version}", *frozen)
    model = stream_cssl.load_segmenter(tmp_path / "out/models/offline-seed0")
    assert (results["weights"], model.blueprint.read_bands) == ("version v0001", (2, 1, 0))
    ours, theirs = (next(m.backbone.parameters()) for m in (model.encoder, stream_cssl.load_encoder(version)))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
    assert results["methods"]["offline"]["miou"]["all"] > 60
    assert (model.segment(20 * painted(quarters(0), 4).astype(np.uint16)).numpy() == quarters(0)).mean() > 0.8


def test_real_voc_runs_with_erfnet_in_six_steps(real_data, tmp_path):
    results = run(real_data / "voc", tmp_path, "mib", "network=erfnet", "split=15-1", "max_images=40", "batch_size=32")
    assert len(results["methods"]["mib"]["miou_by_step"]) == 6
    assert results["dataset"]["subset"]
    assert results["dataset"]["classes"][15] == "person"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("split=15-5", "needs 20 classes"),
        ("split=4", "no class for a second step"),
        ("split=many", "data.split"),
        ("network=segformer", "encoder.network"),
        ("weights=state/encoders/v0009", "neither a file nor a version's folder"),
        ("learning_rate=1e30", "diverged"),
    ],
)
def test_a_bad_setting_is_explained(data, tmp_path, override, message):
    with pytest.raises(UserError, match=message):
        run(data, tmp_path, "finetune", override)
