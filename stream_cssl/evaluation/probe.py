"""A linear probe: logistic regression on standardised embeddings."""

import torch
from torch import Tensor
from torch.nn import functional

from stream_cssl.evaluation.neighbours import Labelled

_PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4)
_ITERATIONS = 100


def probe_accuracy(train: Labelled, validation: Labelled, queries: Labelled, device: torch.device) -> float:
    """In percent, with the L2 penalty that does best on `validation`."""
    mean, std = train.embeddings.mean(0), train.embeddings.std(0)
    # A feature that is all but constant in training must not blow up elsewhere.
    scale = std.clamp(min=max(0.01 * float(std.mean()), 1e-12))

    def inputs(part: Labelled) -> Tensor:
        return functional.pad((part.embeddings - mean) / scale, (0, 1), value=1).to(device)

    def accuracy(weights: Tensor, part: Labelled) -> float:
        return part.accuracy((inputs(part) @ weights).argmax(1).cpu())

    features, labels = inputs(train), train.labels.to(device)
    fits = [features.new_zeros(features.shape[1], int(labels.max()) + 1)]
    for penalty in _PENALTIES:
        fits.append(_fit(fits[-1], features, labels, penalty))
    return accuracy(max(fits[1:], key=lambda weights: accuracy(weights, validation)), queries)


def _fit(start: Tensor, features: Tensor, labels: Tensor, penalty: float) -> Tensor:
    weights = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([weights], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = functional.cross_entropy(features @ weights, labels) + penalty / 2 * weights[:-1].square().sum()
        value.backward()
        return value.detach()

    optimiser.step(loss)
    return weights.detach()
