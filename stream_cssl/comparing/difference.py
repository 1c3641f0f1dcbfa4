"""Two encoders compared layer by layer, with no labels."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from stream_cssl.evaluation.layers import Layer, find_layers, stitched_networks
from stream_cssl.evaluation.similarity import cka_by_layer
from stream_cssl.learning.encoder import Encoder

_NEIGHBOURS = 10
_BATCH = 32


@dataclass(frozen=True)
class LayerDifference:
    name: str
    cka: float
    neighbours_kept: float  # percent, with the second encoder's layers up to this one


@dataclass(frozen=True)
class Difference:
    chips: int
    neighbours: int
    layers: list[LayerDifference]


@torch.no_grad()
def difference(first: Encoder, second: Encoder, chips: Tensor) -> Difference:
    batches, count = chips.tensor_split(-(-len(chips) // _BATCH)), min(_NEIGHBOURS, len(chips) // 4)

    def neighbours(encoder: Encoder) -> Tensor:
        embeddings = functional.normalize(torch.cat([encoder(batch) for batch in batches]).double())
        return (embeddings @ embeddings.T).fill_diagonal_(-torch.inf).topk(count).indices

    layers, before = find_layers(first, ["backbone"], chips[:1]), neighbours(first)

    def share_kept(encoder: Encoder) -> float:
        return 100 * float((neighbours(encoder)[:, :, None] == before[:, None]).any(2).double().mean())

    kept = list(map(share_kept, stitched_networks(first, second, layers)))
    # The readout follows the backbone, so this is the second encoder whole.
    kept.append(share_kept(second))
    layers.append(Layer("", ("alignment",)))
    names = [*(layer.name for layer in layers[:-1]), "embedding"]
    similarity = cka_by_layer(first, second, layers, batches)
    return Difference(len(chips), count, list(map(LayerDifference, names, similarity, kept)))
