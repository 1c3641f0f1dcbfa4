"""Every loss against a case small enough to work out on paper."""

from math import log, sqrt

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from stream_cssl.segmentation.classifier import Classifier
from stream_cssl.segmentation.losses import cross_entropy, distillation, unbiased_distillation
from stream_cssl.segmentation.methods import Ewc, Lwf, Mas, Mib, Past
from stream_cssl.segmentation.protocol import VOID
from stream_cssl.segmentation.recipe import SegmentationRecipe

seeds = st.integers(0, 2**31)


def pixels(*odds):
    """The logits of one row of pixels, each given as odds."""
    return torch.tensor(odds, dtype=torch.float64).log().T[None, :, None]


def row(*labels):
    return torch.tensor(labels)[None, None]


STUDENT = pixels((1, 2, 3, 4), (4, 3, 2, 1), (1, 1, 1, 1))  # background, an old class and two new ones
TEACHER = pixels((1, 3), (1, 1), (9, 1))
LABELS = row(0, 2, VOID)


def test_cross_entropy_ignores_void():
    assert cross_entropy(STUDENT, LABELS) == pytest.approx(-(log(0.1) + log(0.2)) / 2)


def test_unce_lets_a_background_pixel_be_an_old_class():
    assert cross_entropy(STUDENT, LABELS, old_outputs=2) == pytest.approx(-(log(0.1 + 0.2) + log(0.2)) / 2)


def test_lwf_compares_old_outputs_on_background_pixels_at_temperature_two():
    teacher, student = sqrt(3) / (1 + sqrt(3)), sqrt(2) / (1 + sqrt(2))
    expected = -(teacher * log(student) + (1 - teacher) * log(1 - student))
    model = type("Model", (), {"blueprint": type("Blueprint", (), {"network": "erfnet"})})
    terms = Lwf(SegmentationRecipe(lwf_weight=6)).terms(model, Past(lambda _: TEACHER, {}), None, LABELS, STUDENT)
    assert terms["lwf"] == pytest.approx(6 * expected)


def test_mib_counts_new_classes_as_the_teachers_background():
    by_pixel = [0.25 * log(0.8) + 0.75 * log(0.2), 0.5 * log(0.7) + 0.5 * log(0.3), 0.9 * log(0.75) + 0.1 * log(0.25)]
    terms = Mib(SegmentationRecipe(mib_weight=25)).terms(None, Past(lambda _: TEACHER, {}), None, LABELS, STUDENT)
    assert terms["mib"] == pytest.approx(-25 * sum(by_pixel) / 3 / 2)


class Line(nn.Module):
    """One pixel's logits are (3 w x, 4 w x)."""

    def __init__(self, weight):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(weight))
        self.classifier = nn.ParameterList([torch.tensor([3.0, 4.0])])

    def forward(self, x):
        return (self.classifier[0] * self.weight * x).view(1, 2, 1, 1)


@pytest.mark.parametrize(
    ("method", "importance"),
    [
        # The arg-max has odds 3 to 1 at x = 1, and 9 to 1 at x = -2, so the gradients are -1/4 and -2/10.
        (Ewc(SegmentationRecipe(ewc_weight=8)), (0.25**2 + 0.2**2) / 2),
        (Mas(SegmentationRecipe(mas_weight=8)), (5 + 10) / 2),  # the norm is 5 |w x|
    ],
)
def test_importance_is_fused_by_halves_and_spares_the_classifier(method, importance):
    old, batches = Line(log(3)), torch.tensor([1.0, -2.0])
    first = method.importance(old, batches, {})
    assert first == {"weight": pytest.approx(importance / 2)}
    assert method.importance(old, batches, first) == {"weight": pytest.approx(importance * 3 / 4)}
    penalty = method.terms(Line(log(3) + 0.5), Past(old, first), None, None, None)["drift"]
    assert penalty.item() == pytest.approx(8 / 4 * importance * 0.5**2)


@given(seeds)
def test_unce_lies_between_zero_and_cross_entropy_as_torch_computes_it(seed):
    torch.manual_seed(seed)
    logits, labels = 50 * torch.randn(2, 6, 3, 3), torch.tensor([0, 4, 5, VOID])[torch.randint(4, (2, 3, 3))]
    plain = cross_entropy(logits, labels)
    torch.testing.assert_close(plain, functional.cross_entropy(logits, labels, ignore_index=VOID))
    torch.testing.assert_close(cross_entropy(logits, labels, old_outputs=1), plain)
    assert 0 <= cross_entropy(logits, labels, old_outputs=4) <= plain


def test_a_batch_with_nothing_to_learn_from_costs_nothing():
    logits = STUDENT.clone().requires_grad_()
    loss = cross_entropy(logits, row(VOID, VOID, VOID)) + distillation(logits, TEACHER, row(False, False, False), 2)
    loss.backward()
    assert loss == 0
    assert not logits.grad.any()


@given(seeds, st.sampled_from([1, 2]))
def test_mibs_start_keeps_the_teachers_predictions(seed, patch):
    torch.manual_seed(seed)
    old, maps = Classifier(5, 3, patch, weight_norm=False), torch.randn(2, 5, 3, 3)
    nn.init.normal_(old.bias)
    before, after = old(maps).detach(), old.grown(7, from_background=True)(maps)
    torch.testing.assert_close(after.softmax(1)[:, 1:3], before.softmax(1)[:, 1:])
    torch.testing.assert_close(after.softmax(1)[:, 3:], before.softmax(1)[:, :1].expand(-1, 4, -1, -1) / 5)
    assert torch.autograd.grad(unbiased_distillation(after, before), after)[0].abs().max() < 1e-7
    torch.testing.assert_close(old.grown(7, from_background=False)(maps)[:, :3], before)


def test_weight_normalisation_gives_each_class_unit_norm_and_no_bias():
    classifier = Classifier(2, 2, 1, weight_norm=True)
    classifier.weight.data = torch.tensor([[3.0, 4.0], [0.0, -10.0]]).view(2, 2, 1, 1)
    assert classifier(torch.tensor([1.0, 2.0]).view(1, 2, 1, 1)).flatten().tolist() == pytest.approx([2.2, -2])
    assert [name for name, _ in classifier.grown(3, True).named_parameters()] == ["weight"]
