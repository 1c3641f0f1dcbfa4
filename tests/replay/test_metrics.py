from statistics import fmean

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from stream_cssl.evaluation.continual import average_accuracy, forgetting, intransigence
from stream_cssl.evaluation.neighbours import Labelled, knn_accuracy
from stream_cssl.evaluation.probe import probe_accuracy
from stream_cssl.replay.scenes import published
from stream_cssl.replay.scenes.plan import plan_chains
from stream_cssl.replay.scenes.presets import resolve_settings
from stream_cssl.replay.scenes.results import summarise

# The 99s are tasks not yet learnt, which no metric may see.
MATRIX = [[90, 99, 99], [94, 80, 99], [70, 86, 60]]
JOINT = [[90, 99, 99], [91, 85, 99], [92, 88, 58]]


def test_the_formulas_on_a_matrix_worked_by_hand():
    assert average_accuracy(MATRIX) == [90, 87, 72]
    assert forgetting(MATRIX) == [None, 90 - 94, ((94 - 70) + (80 - 86)) / 2]
    assert intransigence(MATRIX, JOINT) == [None, 5, -2]


@pytest.mark.parametrize("scenario", ["task_incremental", "class_incremental"])
def test_the_published_rows_imply_one_joint_model(scenario):
    """Eqs. 7 to 9 at task 2, solved for the joint model's accuracy, which checks our reading and our copy."""
    rows = [method[scenario] for method in published.METHODS.values()]
    joint = [2 * r["average_accuracy"][1] - (92.01 - r["forgetting"][1]) + r["intransigence"][1] for r in rows]
    assert max(joint) - min(joint) < 0.1


def test_means_spreads_and_paired_differences():
    def stages(matrix, shift):
        rows = [[value + shift for value in row] for row in matrix]
        both = [dict.fromkeys(["task_incremental", "class_incremental"], row) for row in rows]
        return [{"rows": {"test": row}, "seconds": 2, "linear_probe": 50} for row in both]

    settings = resolve_settings("smoke", "default", ["tasks=3"])
    chains = plan_chains(settings, ["decoupled", "joint"], [], seeds=3)
    records = {chain: stages(JOINT if chain.name == "joint" else MATRIX, 2 * chain.seed) for chain in chains}
    decoupled, joint = summarise(records, settings)["methods"].values()
    assert (decoupled["accuracy"], decoupled["accuracy_std"], decoupled["train_seconds"]) == (62, 2, 6)
    assert decoupled["accuracy_seen_classes"] == [92, 82, 62]
    assert decoupled["accuracy_all_classes"] == [101, 101, 62]
    assert decoupled["task_incremental"]["intransigence"] == [None, 5, -2]
    assert (joint["minus_decoupled"]["accuracy"], joint["minus_decoupled"]["accuracy_std"]) == (-2, 0)


def blobs(seed, classes, count, noise):
    generator = torch.Generator().manual_seed(seed)
    centres, labels = torch.randn(classes, 8, generator=generator), torch.arange(3 * count) % classes
    points = centres[labels] + noise * torch.randn(3 * count, 8, generator=generator)
    return [Labelled(*part) for part in zip(points.chunk(3), labels.chunk(3), strict=True)]


@given(st.integers(0, 1000), st.sampled_from([1, 3, 11]))
def test_knn_matches_scikit_learn_where_there_are_no_ties(seed, neighbours):
    bank, queries, _ = blobs(seed, 2, 60, noise=2)
    peer = KNeighborsClassifier(neighbours, metric="cosine").fit(bank.embeddings, bank.labels)
    assert knn_accuracy(bank, queries, neighbours) == pytest.approx(
        100 * peer.score(queries.embeddings, queries.labels)
    )


@pytest.mark.parametrize(("labels", "winner"), [([1, 0, 0, 1], 1), ([0, 1, 1, 0], 0), ([2, 0, 1, 1], 1)])
def test_a_tie_goes_to_the_nearest_neighbour(labels, winner):
    bank = Labelled(torch.tensor([[1.0, 0], [10, 1], [1, 0.2], [5, 2]]), torch.tensor(labels))
    assert knn_accuracy(bank, Labelled(torch.tensor([[1.0, 0]]), torch.tensor([winner])), 10) == 100


def test_the_probe_is_as_good_as_scikit_learns():
    gaps = []
    for seed in range(3):
        train, validation, test = blobs(seed, 5, 500, noise=1.5)
        peer = LogisticRegression().fit(train.embeddings, train.labels).score(test.embeddings, test.labels)
        for part in (train, validation, test):
            part.embeddings.mul_(torch.logspace(-1, 1, 8)).add_(100)
        gaps.append(probe_accuracy(train, validation, test, torch.device("cpu")) - 100 * peer)
    assert abs(fmean(gaps)) < 1.5
