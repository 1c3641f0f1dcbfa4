from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from stream_cssl.evaluation.overlap import confusion_matrix, recall_by_class
from stream_cssl.learning.devices import place
from stream_cssl.learning.optimising import DivergedError
from stream_cssl.segmentation.examples import Examples, Pictures, label_map
from stream_cssl.segmentation.methods import METHOD_CLASSES, Ewc, Method
from stream_cssl.segmentation.network import Blueprint, Segmenter
from stream_cssl.segmentation.protocol import VOID
from stream_cssl.segmentation.recipe import METHODS, SegmentationRecipe
from stream_cssl.segmentation.training import Lesson, Plateau, Training
from tests.learning.test_update import DEVICES, assert_identical, run, snapshot

RECIPE = SegmentationRecipe(epochs=2, batch_size=4, precision="fp32", learning_rate=0.01, later_learning_rate=0.01)
COLOURS = torch.tensor([[0.2, 0.2, 0.2], [0.9, 0.1, 0.1], [0.1, 0.1, 0.9]])


def segmenter(network="fpn", backbone="test_resnet", outputs=2, seed=0, **changes):
    bands, classes = ("red", "green", "blue"), ("background", "old", "new")
    blueprint = Blueprint(
        network, backbone, 32, 32, 32, bands, (0, 1, 2), (0.5,) * 3, (0.25,) * 3, classes, (0, 10, 20)
    )
    torch.manual_seed(seed)
    return Segmenter(replace(blueprint, **changes), outputs)


def examples(labelled, device="cpu", count=8):
    masks = torch.randint(3, (count, 2, 2), generator=torch.Generator().manual_seed(0))
    masks = masks.repeat_interleave(16, 1).repeat_interleave(16, 2)
    pictures = Pictures(COLOURS[masks].permute(0, 3, 1, 2), masks.byte(), torch.ones(count))
    return Examples(
        pictures, torch.arange(count), label_map(labelled, VOID).expand(count, -1), 32, torch.device(device)
    )


def training(start, step, method="finetune", device="cpu", lesson=None, **changes):
    shown, method = examples(range(step + 1, step + 2), device), METHOD_CLASSES[method](replace(RECIPE, **changes))
    images = (batch for batch, _ in shown.batches(4))
    importance = method.importance(place(deepcopy(start), shown.device), images, {}) if isinstance(method, Ewc) else {}
    return Training(start, Lesson(shown, shown, step + 2, 0, **lesson or {}), method, importance)


def trained(*arguments, **options):
    run(loop := training(*arguments, **options))
    return loop.finish()


def test_erfnet_has_the_papers_size():
    model = segmenter("erfnet", None, outputs=21)
    assert sum(weights.numel() for weights in model.parameters()) == 2_064_321
    assert (len(model.encoder), len(model.decoder)) == (16, 6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("network", "backbone"),
    [
        ("erfnet", None),
        ("deeplabv3", "test_resnet"),
        ("unet", "test_resnet"),
        ("fpn", "test_convnext"),
        ("fpn", "test_vit"),
    ],
)
def test_every_network_trains_every_weight_and_labels_every_pixel(network, backbone, device):
    start = segmenter(network, backbone)
    model = trained(start, 0, device=device, weight_decay=0, precision="auto" if device == "cuda" else "fp32")
    before = dict(start.named_parameters())
    still = [name for name, weights in model.named_parameters() if weights.equal(before[name])]
    assert not [name for name in still if before[name].ndim > 1]
    assert model(torch.rand(1, 3, 40, 56)).shape == (1, 2, 40, 56)


@pytest.mark.parametrize("device", DEVICES)
def test_fine_tuning_turns_the_old_class_into_background_and_mib_does_not(device):
    first, everything = trained(segmenter(), 0, device=device, epochs=15), examples(range(1, 3), device)

    def confusion(method, loss):
        model = place(trained(first, 1, method, device, epochs=25, loss=loss), everything.device)
        return confusion_matrix(model, everything.batches(8), 3)

    forgetful = confusion("finetune", "ce")
    assert forgetful[1, 0] > 0.9 * forgetful[1].sum()
    assert min(recall_by_class(confusion("mib", "unce"))) > 70


@pytest.mark.parametrize("method", METHODS[:-1])
def test_a_resumed_step_ends_as_an_undisturbed_one(method):
    start, options = segmenter(), {"optimiser": "sgd", "schedule": "plateau"} if method == "lwf" else {}
    before = deepcopy(start.state_dict())
    whole, resumed = (training(start, 1, method, **options) for _ in range(2))
    for _ in range(3):
        whole.step()
    resumed.load_state_dict(snapshot(whole))
    assert run(whole) == run(resumed)
    assert_identical(snapshot(whole), snapshot(resumed))
    assert_identical(start.state_dict(), before)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["ewc", "mas"])
def test_a_heavy_penalty_holds_the_weights(method, device):
    start = trained(segmenter(), 0, device=device)

    def moved(weight):
        model = trained(start, 1, method, device, epochs=10, **{f"{method}_weight": weight})
        return sum(
            (a - b).square().sum() for a, b in zip(model.decoder.parameters(), start.decoder.parameters(), strict=True)
        )

    assert moved(1e9) < moved(0) / 5


def test_retraining_leaves_the_encoder_and_its_statistics_alone():
    start = segmenter()
    model = trained(start, 0, lesson={"trains_encoder": False})
    assert_identical(model.encoder.state_dict(), start.encoder.state_dict())
    assert not model.classifier.weight.equal(start.classifier.weight)


def test_a_lone_image_trains():
    lone = examples(range(1, 2), count=1)
    loop = Training(segmenter("deeplabv3"), Lesson(lone, lone, 2, 0), Method(replace(RECIPE, epochs=5)), {})
    losses = [terms["labels"] for terms in run(loop)]
    assert losses[-1] < losses[0]


def test_divergence_is_an_error():
    with pytest.raises(DivergedError):
        trained(segmenter(), 0, optimiser="sgd", learning_rate=1e30)


def test_the_rate_halves_after_eight_epochs_without_progress():
    plateau, factors = Plateau(), []
    for loss in [3, 2, *[2] * 16, 1]:
        plateau = Plateau(plateau.state())
        plateau.note(loss)
        factors.append(plateau.factor)
    assert factors == [1] * 9 + [0.5] * 8 + [0.25] * 2


@pytest.mark.parametrize("device", DEVICES)
def test_an_image_of_any_size_gets_a_mask_of_the_users_values(device):
    model, truth = trained(segmenter(), 0, epochs=15).to(device), torch.zeros(70, 131, dtype=torch.long)
    truth[20:50, 60:120] = 1
    image = (255 * COLOURS[truth].permute(2, 0, 1)).byte().numpy()
    assert (model.segment(image) == 10 * truth).float().mean() > 0.9
    with pytest.raises(ValueError, match=r"shaped \(3, height, width\)"):
        model.segment(image.transpose(1, 2, 0))
