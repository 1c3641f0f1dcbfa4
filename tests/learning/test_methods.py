from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch import nn

from stream_cssl.learning.consolidation import consolidate
from stream_cssl.learning.importance import mean_gradients, weighted_drift
from stream_cssl.learning.losses import barlow_twins_loss, decoupled_terms
from stream_cssl.learning.methods.base import Outputs
from stream_cssl.learning.methods.cassle import Cassle
from stream_cssl.learning.methods.cbt import ContinualBarlowTwins
from stream_cssl.learning.methods.decoupled import Decoupled
from stream_cssl.learning.model import Model
from tests.learning.test_update import DEVICES, RECIPE, assert_identical, chips, encoder, run, teacher, update


@pytest.fixture
def equally_wide():
    """As with ResNet-50, so that no shape tells features from projections."""
    model = Model(encoder(), encoder().embedding_size)
    return model, Outputs(*torch.randn(3, 16, model.projector_size))


def test_cassle_predicts_from_the_projection_at_full_weight(equally_wide):
    model, view = equally_wide
    method = Cassle(RECIPE, model, model)
    expected = barlow_twins_loss(method.predictor(view.projection), view.teacher_projection, 0.005)
    torch.testing.assert_close(method(view)[0], expected)


def test_the_all_common_control_is_one_barlow_loss_on_the_features_at_half_weight(equally_wide):
    model, view = equally_wide
    method = Decoupled(replace(RECIPE, common_share=1), model, model)
    expected = barlow_twins_loss(method.predictor(view.features), view.teacher_projection, 0.005) / 2
    torch.testing.assert_close(method(view)[0], expected)


def test_the_no_specific_control_keeps_only_equation_4(equally_wide):
    model, view = equally_wide
    method = Decoupled(replace(RECIPE, specific_weight=0), model, model)
    common, _ = decoupled_terms(method.predictor(view.features), view.teacher_projection, method.common, 0.005)
    torch.testing.assert_close(method(view)[0], common / 2)


def test_importance_and_drift_worked_by_hand():
    layer = nn.Linear(2, 1, bias=False)
    nn.init.constant_(layer.weight, 2)
    batches = torch.tensor([[1.0, 2.0], [3.0, 0.0], [float("nan"), 1.0]])  # each is its own gradient
    importance = mean_gradients(layer, (layer(batch).sum() for batch in batches), power=2)
    assert importance["weight"].tolist() == [[5, 2]]
    assert weighted_drift(layer, {"weight": torch.tensor([[1.0, 5.0]])}, importance) == 5 * 1 + 2 * 9


def test_the_ewc_penalty_is_half_the_weighted_drift():
    frozen, student = teacher(), teacher()
    frozen.method_state = {"bn1.bias": torch.full_like(frozen.encoder.backbone.bn1.bias, 3)}
    bias = student.encoder.backbone.bn1.bias
    bias.data += 2
    penalty = ContinualBarlowTwins(replace(RECIPE, ewc_weight=5), student, frozen).penalties(student.encoder.backbone)
    assert penalty["ewc"].item() == 5 / 2 * 3 * 4 * len(bias)


@pytest.mark.parametrize("device", DEVICES)
def test_cbt_holds_the_weights_that_mattered(device):
    recipe, previous = replace(RECIPE, method="cbt", ewc_weight=1e4, steps=12), teacher().eval()
    before = deepcopy(previous.state_dict())
    consolidate(previous, chips(), None, recipe, pretrained=False, device=torch.device(device), task=1)
    assert_identical(previous.state_dict(), before)
    stored = Model.restore(previous.encoder, previous.training_state())
    assert stored.method_state.keys() == dict(previous.encoder.backbone.named_parameters()).keys()

    def drift(method):
        training = update(stored, replace(recipe, method=method), chips(48), device=device)
        run(training)
        anchors = dict(previous.encoder.backbone.named_parameters())
        return weighted_drift(training.finish().encoder.backbone, anchors, stored.method_state)

    assert 0 < drift("cbt") < drift("finetune") / 5


def test_cbt_after_another_method_has_nothing_to_hold():
    assert set(update(teacher(), replace(RECIPE, method="cbt")).step()) == {"ssl"}
