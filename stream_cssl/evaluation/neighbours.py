"""k-nearest-neighbour accuracy by cosine similarity."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_QUERIES_AT_ONCE = 1024


@dataclass(frozen=True)
class Labelled:
    embeddings: Tensor
    labels: Tensor

    def of_classes(self, classes: Tensor) -> "Labelled":
        chosen = torch.isin(self.labels, classes)
        return Labelled(self.embeddings[chosen], self.labels[chosen])

    def accuracy(self, predicted: Tensor) -> float:
        return 100 * int((predicted == self.labels).sum()) / len(self.labels)


def knn_accuracy(bank: Labelled, queries: Labelled, neighbours: int) -> float:
    """In percent."""
    return queries.accuracy(knn_predictions(bank, queries.embeddings, neighbours))


def knn_predictions(bank: Labelled, queries: Tensor, neighbours: int, *, leave_own_out: bool = False) -> Tensor:
    """Each neighbour has one vote, and a tie goes to the class with the nearest. Query i's own is the bank's row i."""
    neighbours = min(neighbours, len(bank.labels) - leave_own_out)
    directions = functional.normalize(bank.embeddings)
    # The bonuses sum to less than one vote, and each outweighs all that follow it.
    votes = 1 + 0.5 ** torch.arange(2, neighbours + 2, dtype=torch.float64)
    predicted = []
    for number, part in enumerate(queries.split(_QUERIES_AT_ONCE)):
        similarity = part @ directions.T
        if leave_own_out:
            similarity.diagonal(number * _QUERIES_AT_ONCE).fill_(-torch.inf)
        nearest = bank.labels[similarity.topk(neighbours).indices]
        tally = votes.new_zeros(len(part), int(bank.labels.max()) + 1)
        predicted.append(tally.scatter_add_(1, nearest, votes.expand_as(nearest)).argmax(1))
    return torch.cat(predicted)
