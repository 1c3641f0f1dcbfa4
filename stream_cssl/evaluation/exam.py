"""Scoring encoders on the same chips, with labels or without."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from stream_cssl.evaluation.neighbours import Labelled, knn_predictions
from stream_cssl.learning.batches import as_float
from stream_cssl.learning.encoder import Encoder

_BATCH_SIZE, _NEIGHBOURS = 32, 10
_LIGHT, _HAZE = 0.4, 0.8  # a share of the value; a share of each band's deviation


@dataclass(frozen=True)
class Answers:
    """Row i of each belongs to example i."""

    queries: Tensor
    index: Tensor

    @property
    def finite(self) -> bool:
        return bool(self.queries.norm(dim=1).isfinite().all() and self.index.norm(dim=1).isfinite().all())

    @property
    def effective_rank(self) -> float:
        """How many directions the embeddings spread over (Garrido et al. 2023, RankMe), after centring."""
        spreads = torch.linalg.svdvals((self.index - self.index.mean(0)).double())
        return float(torch.special.entr(spreads / spreads.sum()).sum().exp()) if spreads.sum() else 0.0


@dataclass(frozen=True)
class Exam:
    """With labels, leave-one-out kNN. Without, each chip's left half must find its right half among all the others.

    The halves share land cover and no pixel, whereas views that overlap would reward what training itself optimises.
    """

    chips: Tensor
    labels: Tensor | None = None

    @property
    def measure(self) -> str:
        return "halves" if self.labels is None else "probe"

    def sit(self, encoder: Encoder) -> Answers:
        if self.labels is not None:
            embeddings = _embed(encoder, self.chips)
            return Answers(embeddings, embeddings)
        half = self.chips.shape[-1] // 2
        left, right = as_float(self.chips[..., :half]), as_float(self.chips[..., -half:])
        # Mirrored to a square, which keeps the scale. One is turned and lit anew, or colour alone would find it.
        squares = torch.cat([left, left.flip(-1)], -1), _relit(torch.cat([right.flip(-1), right], -1).mT, encoder.std)
        return Answers(*(_embed(encoder, square) for square in squares))

    def points(self, asking: Answers, indexed: Answers) -> Tensor:
        """From 0 to 100 for each example."""
        if self.labels is not None:
            bank = Labelled(indexed.index, self.labels)
            return 100.0 * (knn_predictions(bank, asking.queries, _NEIGHBOURS, leave_own_out=True) == self.labels)
        similarity = functional.normalize(asking.queries.double()) @ functional.normalize(indexed.index.double()).T
        ranks = (similarity >= similarity.diagonal()[:, None]).sum(1)
        return 100 * (1 - ranks.log() / math.log(len(ranks)))


def _relit(chips: Tensor, deviations: Tensor) -> Tensor:
    """The same for every encoder of a lineage."""
    noise = 2 * torch.rand(len(chips), 1 + len(deviations), 1, 1, generator=torch.Generator().manual_seed(0)) - 1
    return chips * (1 + _LIGHT * noise[:, :1]) + _HAZE * deviations.cpu() * noise[:, 1:]


@torch.no_grad()
def _embed(encoder: Encoder, chips: Tensor) -> Tensor:
    return torch.cat([encoder(as_float(batch)).cpu() for batch in chips.split(_BATCH_SIZE)])
