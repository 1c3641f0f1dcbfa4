import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stream_cssl


def naive(a, b, target, off_diagonal):
    a, b = a - a.mean(0), b - b.mean(0)
    matrix = (a.T @ b) / (a.norm(dim=0)[:, None] * b.norm(dim=0))
    on = torch.eye(len(matrix), dtype=torch.bool)
    return (matrix[on] - target).square().sum() + off_diagonal * matrix[~on].square().sum()


def pair(batch, features, seed):
    torch.manual_seed(seed)
    a = 3 * torch.randn(batch, features, dtype=torch.float64) + 5
    return a.requires_grad_(), (a.detach() + torch.randn_like(a)).requires_grad_()


@given(st.integers(8, 40), st.integers(1, 60), st.floats(0, 1), st.integers(0, 99))
def test_barlow_twins_and_its_gradient_match_the_full_matrix(batch, features, weight, seed):
    a, b = pair(batch, features, seed)
    ours, expected = stream_cssl.losses.barlow_twins_loss(a, b, weight), naive(a, b, 1, weight)
    torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-6)
    torch.testing.assert_close(
        torch.autograd.grad(ours, (a, b)), torch.autograd.grad(expected, (a, b)), rtol=1e-4, atol=1e-6
    )


@given(st.integers(8, 40), st.integers(0, 30), st.integers(0, 30), st.integers(0, 99))
def test_distillation_is_half_of_its_two_blocks(batch, common, specific, seed):
    a, b = pair(batch, common + specific, seed)
    expected = naive(a[:, :common], b[:, :common], 1, 0.1) + naive(a[:, common:], b[:, common:], 0, 0.1)
    ours = stream_cssl.losses.decoupled_distillation_loss(a, b, common)
    torch.testing.assert_close(ours, expected / 2, rtol=1e-5, atol=1e-6)
    ours.backward()
    assert b.grad is None


def test_a_case_worked_by_hand():
    # Both columns correlate fully with themselves and each other.
    z = torch.tensor([[1.0, 2.0], [-1.0, -2.0]])
    assert stream_cssl.losses.barlow_twins_loss(z, z).item() == pytest.approx(0.2)
    assert stream_cssl.losses.decoupled_distillation_loss(z, z, common=1).item() == pytest.approx(0.5)


def test_the_papers_sizes_stay_in_fp32_under_autocast():
    a, b = (z.detach().bfloat16() for z in pair(128, 2048, 0))
    with torch.autocast("cpu", torch.bfloat16):
        loss = stream_cssl.losses.barlow_twins_loss(a, b)
    assert loss.item() == pytest.approx(naive(a.double(), b.double(), 1, 0.1).item(), rel=1e-4)


def test_a_constant_feature_gives_finite_gradients():
    a = torch.ones(8, 4, requires_grad=True)
    stream_cssl.losses.barlow_twins_loss(a, torch.randn(8, 4)).backward()
    assert a.grad.isfinite().all()


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match="one shape"):
        stream_cssl.losses.barlow_twins_loss(torch.ones(4, 3), torch.ones(4, 1))
    with pytest.raises(ValueError, match="common is 1433"):
        stream_cssl.losses.decoupled_distillation_loss(torch.ones(4, 8), torch.ones(4, 8))
