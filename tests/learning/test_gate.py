import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from stream_cssl.evaluation.exam import Answers, Exam
from stream_cssl.evaluation.gate import assess, compatibility
from stream_cssl.learning.alignment import align, map_between
from stream_cssl.learning.devices import place
from tests.learning.test_update import DEVICES, chips, encoder

EXAM = Exam(torch.empty(200))


def answers(noise, seed=0, directions=16):
    generator = torch.Generator().manual_seed(seed)
    shared = torch.randn(200, 16, generator=torch.Generator().manual_seed(99))
    kept = torch.arange(16) < directions
    return Answers(*((shared + noise * torch.randn(200, 16, generator=generator)) * kept for _ in range(2)))


def outcome(candidate, exam=EXAM, **references):
    return assess(exam, candidate, references, tolerance=1).outcome


def test_points_worked_by_hand():
    index = torch.eye(4)
    queries = torch.tensor([[1.0, 0, 0, 0], [2, 1, 0, 0], [1, 1, 1, 1], [3, 2, 1, 0]])
    sat = Answers(queries, index)
    assert Exam(index).points(sat, sat).tolist() == pytest.approx([100, 50, 0, 0])


def test_what_the_gate_holds_back():
    good, fair, poor = answers(0.6), answers(1.0, seed=1), answers(2.0, seed=2)
    assert outcome(good, serving=fair, start=poor) == "passed"
    assert outcome(fair, serving=good, start=poor) == "below_serving"
    assert outcome(fair, serving=poor, start=good) == "below_start"
    assert outcome(answers(0, directions=3), serving=poor) == "collapsed"
    assert outcome(Answers(torch.ones(200, 16), torch.ones(200, 16)), serving=poor) == "collapsed"
    assert outcome(answers(torch.nan)) == outcome(answers(1e30)) == "not_finite"
    assert outcome(poor) == outcome(poor, serving=answers(torch.nan)) == "passed"


def test_an_equal_candidate_nearly_always_passes():
    outcomes = [outcome(answers(1.0, seed), serving=answers(1.0, seed + 100)) for seed in range(40)]
    assert outcomes.count("passed") >= 37


def test_a_probe_never_votes_for_itself_and_gets_no_margin():
    labels = torch.arange(1100) % 2
    exam, right = Exam(labels, labels), functional.one_hot(labels).float()
    wrong = right.clone()
    wrong[-12:] = wrong[-12:].flip(1)
    right, wrong = (functional.pad(rows, (0, 2)) + 0.05 * torch.randn(1100, 4) for rows in (right, wrong))
    result = assess(exam, Answers(wrong, wrong), {"serving": Answers(right, right)}, tolerance=1)
    assert (result.outcome, result.scores) == ("below_serving", {"candidate": 98.91, "serving": 100})
    alone = Answers(torch.eye(2), torch.eye(2))
    assert not Exam(torch.empty(2), torch.arange(2)).points(alone, alone).any()


def test_the_halves_share_no_pixel():
    network, images = encoder(), chips(8)
    repainted = images.clone()
    repainted[..., images.shape[-1] // 2 :] += 1
    before, after = Exam(images).sit(network), Exam(repainted).sit(network)
    assert torch.equal(before.queries, after.queries)
    assert not torch.allclose(before.index, after.index)


@given(st.integers(0, 1000), st.floats(0.1, 10))
def test_a_turned_space_is_lost_until_it_is_turned_back(seed, scale):
    anchor = answers(0.6, seed)
    anchor = Answers(anchor.queries, anchor.index - anchor.index.mean(0))
    turn = scale * torch.linalg.qr(torch.randn(16, 16, generator=torch.Generator().manual_seed(seed))).Q
    turned = Answers(anchor.queries @ turn, anchor.index @ turn)
    assert not compatibility(EXAM, turned, anchor, "", 1).kept
    restored = functional.linear(turned.queries.double(), *map_between(turned.index, anchor.index)).float()
    torch.testing.assert_close(restored, anchor.queries, atol=1e-3, rtol=0)
    assert compatibility(EXAM, Answers(restored, restored), anchor, "", 1).kept


@pytest.mark.parametrize("device", DEVICES)
def test_aligning_nearly_keeps_an_encoders_own_distances(device):
    anchor, new, images = encoder(), encoder(), chips(16)
    for parameter in new.backbone.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    for network in (anchor, new):
        place(network, torch.device(device))
    before = new(images)
    align(new, anchor, images, images[:0], seed=0)
    after = new(images)
    assert (after - anchor(images)).norm() < (before - anchor(images)).norm() / 2
    assert torch.stack([functional.pdist(before), functional.pdist(after)]).corrcoef()[0, 1] > 0.95
