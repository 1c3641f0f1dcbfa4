import os
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch._dynamo.exc import TorchDynamoException

from stream_cssl.errors import UserError
from stream_cssl.learning.backbones import random_backbone
from stream_cssl.learning.batches import Batches
from stream_cssl.learning.devices import choose_device, uses_bf16, uses_recompute
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.losses import barlow_twins_loss, decoupled_distillation_loss
from stream_cssl.learning.methods.decoupled import Decoupled
from stream_cssl.learning.model import Model
from stream_cssl.learning.objective import Objective
from stream_cssl.learning.optimising import DivergedError
from stream_cssl.learning.recipe import Recipe
from stream_cssl.learning.update import Update

RECIPE = Recipe(epochs=2, batch_size=16, projector_size=40, precision="fp32", compile=False)
CPU = torch.device("cpu")
needs_cuda = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def encoder(backbone="test_resnet", bands=3):
    torch.manual_seed(0)
    return Encoder(random_backbone(backbone, bands, 32), [0.5] * bands, [0.3] * bands, 32)


def teacher():
    return Model(encoder(), RECIPE.projector_size)


def chips(count=64, bands=3):
    coarse = torch.rand(count, bands, 2, 2, generator=torch.Generator().manual_seed(count))
    return coarse.repeat_interleave(8, 2).repeat_interleave(8, 3)


def update(start, recipe=RECIPE, data=None, memory=None, pretrained=False, device="cpu"):
    data = chips() if data is None else data
    return Update(start, data, memory, recipe, pretrained=pretrained, device=torch.device(device), task=1)


def run(training):
    return [training.step() for _ in range(training.steps - training.steps_taken)]


def snapshot(training):
    return {key: tensor.cpu().contiguous().clone() for key, tensor in training.state_dict().items()}


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_losses_fall_and_the_teacher_never_changes(device):
    recipe = replace(RECIPE, epochs=10, precision="auto")
    first = update(encoder(), recipe, device=device)
    curve = run(first)
    assert set(curve[0]) == {"ssl"}
    assert curve[-1]["ssl"] < 0.7 * curve[0]["ssl"]

    previous = first.finish()
    before = deepcopy(previous.state_dict())
    second = update(previous, recipe, chips(48), device=device)
    curve = run(second)
    assert set(curve[0]) == {"ssl", "common", "specific"}
    assert curve[-1]["common"] < 0.7 * curve[0]["common"]
    assert_identical(previous.state_dict(), before)
    assert_identical({key: t.cpu() for key, t in second._objective._teacher.state_dict().items()}, before)


@pytest.mark.parametrize("batch_norm_trains", [True, False])
def test_the_objective_is_equation_6(batch_norm_trains):
    frozen, student = teacher().eval(), Model(encoder(), 40).train()
    student.encoder.backbone.train(batch_norm_trains)
    method, views = Decoupled(RECIPE, student, frozen), torch.randn(32, 3, 32, 32)
    loss, _ = Objective(student, frozen, method, 0.005, compiled=False)(views, backbone_learns=True)

    features = [student.encoder.backbone(view) for view in views.chunk(2)]
    expected = barlow_twins_loss(*map(student.projector, features), 0.005)
    for view, feature in zip(views.chunk(2), features, strict=True):
        target = frozen.projector(frozen.encoder.backbone(view))
        expected = expected + decoupled_distillation_loss(method.predictor(feature), target, 28, 0.005) / 2
    torch.testing.assert_close(loss, expected, rtol=1e-4, atol=1e-4)


def test_the_papers_projector_has_1433_common_features():
    model = Model(encoder(), 2048)
    assert Decoupled(RECIPE, model, model).common == 1433


def test_a_pretrained_backbone_waits_for_the_projector_and_keeps_its_statistics():
    start = encoder()
    training = update(start, replace(RECIPE, head_warmup=0.5), pretrained=True)
    for _ in range(training.steps // 2):
        training.step()
    assert_identical(training._student.encoder.state_dict(), start.state_dict())
    run(training)
    after = training.finish().encoder.state_dict()
    changed = {key for key, tensor in start.state_dict().items() if not torch.equal(tensor, after[key])}
    assert "backbone.bn1.weight" in changed
    assert not [key for key in changed if "running" in key or not key.startswith("backbone")]


def test_batch_norm_trains_from_random_weights():
    training = update(encoder())
    run(training)
    assert training.finish().encoder.backbone.bn1.running_mean.any()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("pretrained", "stop_at"), [(False, 3), (True, 1), (True, 7)])
def test_a_resumed_task_ends_with_the_same_weights(device, pretrained, stop_at):
    whole, first_half, second_half = (
        update(teacher(), memory=chips(20), pretrained=pretrained, device=device) for _ in range(3)
    )
    run(whole)
    for _ in range(stop_at):
        first_half.step()
    second_half.load_state_dict(snapshot(first_half))
    run(second_half)
    tolerance = 0 if device == "cpu" else 0.05  # cuDNN's kernels are not deterministic
    torch.testing.assert_close(second_half.finish().state_dict(), whole.finish().state_dict(), rtol=0, atol=tolerance)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("poison", [float("nan"), float("inf"), 1e30])
def test_a_non_finite_step_changes_nothing(device, poison):
    training = update(teacher(), device=device)
    training.step()
    before, healthy = snapshot(training), training._batches.at
    training._batches.at = lambda step: healthy(step) * poison
    assert training.step() is None
    after = snapshot(training)
    assert after.pop("counts").tolist() == [2, 1, 1]
    assert_identical(after, {key: before[key] for key in after})
    training._batches.at = healthy
    assert all(run(training))
    assert training.finish().encoder(chips()).isfinite().all()


def test_a_task_of_only_bad_steps_fails():
    with pytest.raises(DivergedError, match="not finite"):
        run(update(encoder(), data=chips() * float("nan")))


def test_an_encoder_that_fails_only_when_served_is_not_returned():
    training = update(encoder())
    run(training)
    training._student.encoder.backbone.bn1.running_var.fill_(-1)
    with pytest.raises(DivergedError):
        training.finish()


@pytest.mark.parametrize(("backbone", "bands"), [("test_vit", 12), ("test_convnext", 1), ("test_efficientnet", 4)])
def test_other_backbones_and_band_counts_train(backbone, bands):
    start = Model(encoder(backbone, bands), 24)  # and a projector of another size than the recipe's
    training = update(start, replace(RECIPE, epochs=1), chips(32, bands))
    assert all(run(training))
    trained, data = training.finish().encoder, chips(4, bands)
    assert not torch.allclose(trained(data), start.encoder(data))


def test_finetune_adds_no_terms():
    assert set(update(teacher(), replace(RECIPE, method="finetune")).step()) == {"ssl"}


@pytest.mark.parametrize("device", DEVICES)
def test_recomputing_activations_changes_no_result(device):
    kept, recomputed = (update(teacher(), replace(RECIPE, recompute=r, steps=3), device=device) for r in (False, True))
    run(kept), run(recomputed)
    tolerance = 0 if device == "cpu" else 0.05
    torch.testing.assert_close(snapshot(recomputed), snapshot(kept), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("gigabytes", "recomputes"), [(24, True), (48, False)])
def test_the_papers_batch_is_recomputed_only_where_it_does_not_fit(monkeypatch, gigabytes, recomputes):
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": gigabytes, "SC_PAGE_SIZE": 10**9}.get)
    resnet50 = Encoder(random_backbone("resnet50", 3, 224), [0.5] * 3, [0.3] * 3, 224)
    assert uses_recompute(RECIPE, CPU, resnet50, 128) == recomputes


def test_eight_bit_chips_train_as_brightness():
    eight_bit = (255 * chips()).byte()
    assert update(encoder(), data=eight_bit).step() == update(encoder(), data=eight_bit / 255).step()


def test_batches_mix_in_the_memory_and_cover_the_task():
    batches = Batches(torch.arange(64.0), -torch.arange(1.0, 21), RECIPE, CPU, seed=0)
    epoch = torch.stack([batches.at(step) for step in range(batches.steps // 2)])
    assert epoch[:, :8].flatten().sort().values.tolist() == list(range(64))
    assert (epoch[:, 8:] < 0).all()


@pytest.mark.parametrize("device", DEVICES)
def test_compiling_gives_the_same_losses(device, caplog):
    eager, compiled = (
        update(teacher(), replace(RECIPE, compile=choice, head_warmup=0), pretrained=True, device=device)
        for choice in (False, True)
    )
    for _ in range(2):
        assert compiled.step() == pytest.approx(eager.step(), rel=0.02)
    assert "compile failed" not in caplog.text


def test_a_failing_compiler_does_not_stop_training(monkeypatch, caplog):
    def broken(_):
        raise TorchDynamoException("no C++ compiler")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: broken)
    assert update(teacher(), replace(RECIPE, compile=True)).step() == pytest.approx(update(teacher()).step(), rel=1e-4)
    assert "compile failed" in caplog.text


def test_bf16_needs_native_support(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert not uses_bf16("auto", CPU)


def test_cuda_does_not_fall_back(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto") == CPU
    with pytest.raises(UserError, match="no GPU"):
        choose_device("cuda")
