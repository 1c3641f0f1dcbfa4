from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stream_cssl.evaluation.neighbours import Labelled, knn_accuracy
from stream_cssl.learning.calibration import view_features
from stream_cssl.learning.readout import Readout, earlier_stages
from tests.learning.test_update import DEVICES, RECIPE, assert_identical, chips, encoder, run, update

seeds = st.integers(0, 2**31)


def trained(start, **options):
    run(training := update(start, **options))
    return training.finish()


@given(seeds)
def test_what_changes_between_views_stops_deciding_the_neighbours(seed):
    torch.manual_seed(seed)
    labels, centres = torch.arange(400) % 4, 2 * torch.eye(4, 64)

    def view():
        features = centres[labels] + 0.05 * torch.randn(400, 64)
        features[:, 56:] += 3 * torch.randn(400, 8)
        return [features]

    def accuracy(embeddings):
        return knn_accuracy(Labelled(embeddings[:200], labels[:200]), Labelled(embeddings[200:], labels[200:]), 10)

    readout, unseen = Readout.fitted([], view(), view()), view()
    assert accuracy(readout(unseen)) > max(accuracy(unseen[0]) + 20, 70)


@given(seeds, st.floats(1e-2, 1e3))
def test_a_stages_scale_does_not_matter(seed, scale):
    torch.manual_seed(seed)
    first, second, unseen = ([torch.randn(50, 6), torch.randn(50, 4)] for _ in range(3))
    scaled = [[scale * stages[0], stages[1]] for stages in (first, second, unseen)]
    plain, other = Readout.fitted([0], first, second)(unseen), Readout.fitted([0], *scaled[:2])(scaled[2])
    torch.testing.assert_close(plain @ plain.T, other @ other.T, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("data", [torch.zeros(8, 3, 16, 16), chips(2), chips().mean((2, 3), True).expand(-1, -1, 8, 8)])
def test_a_task_of_blank_or_few_chips_leaves_other_chips_apart(data):
    embeddings = trained(encoder(), data=data).encoder(chips(20))
    assert embeddings.isfinite().all()
    assert torch.linalg.matrix_rank(embeddings.detach()) >= 10


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("backbone", "stages"), [("test_resnet", [1, 2, 3]), ("test_vit", [2, 3, 4]), ("test_convnext", [0, 1, 2])]
)
def test_any_backbone_keeps_its_embedding_size_and_reloads(backbone, stages, device):
    start = encoder(backbone)
    fitted = trained(start, device=device).encoder
    assert fitted.readout.stage_numbers == stages
    assert fitted(chips()).shape == start(chips()).shape
    start.load_weights(fitted.state_dict())
    torch.testing.assert_close(start(chips()), fitted(chips()), atol=1e-4, rtol=1e-3)


def test_a_backbone_without_stages_is_read_at_its_output():
    assert earlier_stages(torch.nn.Flatten(), chips(1)) == []


def test_the_readout_never_changes_training_and_goes_when_switched_off():
    plain = replace(RECIPE, readout=False)
    first, second = (trained(trained(encoder(), recipe=recipe), recipe=plain) for recipe in (RECIPE, plain))
    assert_identical(first.state_dict(), second.state_dict())
    assert first.encoder.readout is None


def test_a_memory_chip_counts_for_ten():
    torch.manual_seed(0)
    _, first, _ = view_features(encoder(), torch.zeros(30, 3, 8, 8), torch.ones(9, 3, 8, 8), 600, 128)
    shares = first[0][:, 0].round(decimals=3).unique(return_counts=True)[1].sort().values / 600
    assert shares.tolist() == pytest.approx([0.25, 0.75], abs=0.05)
