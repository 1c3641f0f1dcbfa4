"""Turning a new encoder's embeddings into an older one's space."""

import torch
from torch import Tensor

from stream_cssl.learning.batches import as_float
from stream_cssl.learning.calibration import draw_from_stream
from stream_cssl.learning.encoder import Encoder

_FEWEST_CHIPS, _BATCH_SIZE, _ORIENTATIONS = 1024, 32, 8
_RIDGE, _SHARE_OF_REGRESSION, _SHARE_OF_SHIFT = 3.0, 0.25, 0.6


def map_between(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """A linear layer's weight and bias: the nearest rotation and scale, taken part of the way to the best affine map.

    That map suits old classifiers best, but undoes what the new encoder has gained. A bare rotation does the reverse.
    """
    source_mean, target_mean = source.double().mean(0), target.double().mean(0)
    source, target = source - source_mean, target - target_mean
    left, _, right = torch.linalg.svd(source.T @ target)
    rotation = left @ right * (target.norm() / source.norm())
    scatter = source.T @ source
    scatter.diagonal().add_(_RIDGE * scatter.diagonal().mean())
    weight = rotation + _SHARE_OF_REGRESSION * torch.linalg.solve(scatter, source.T @ (target - source @ rotation))
    return weight.T, _SHARE_OF_SHIFT * (target_mean - source_mean @ weight)


@torch.no_grad()
def align(encoder: Encoder, anchor: Encoder, chips: Tensor, memory: Tensor, seed: int) -> None:
    """Leaves the identity where either encoder gives nothing to fit."""
    torch.manual_seed(seed)
    encoder.reset_alignment()
    count = min(max(2 * encoder.embedding_size, _FEWEST_CHIPS), _ORIENTATIONS * (len(chips) + len(memory)))
    pairs, twins = [], (encoder.frozen_twin(), anchor.frozen_twin())
    for number, batch in enumerate(draw_from_stream(chips, memory, count, _BATCH_SIZE)):
        turned = as_float(batch.flip(-1) if number // 4 % 2 else batch).rot90(number, (-2, -1))
        pairs.append(torch.stack([twin(turned).cpu() for twin in twins]))
    both = torch.cat(pairs, 1)
    source, target = both[:, both.isfinite().all(2).all(0)]
    if len(source) > 1 and all(0 < embeddings.var(0).sum() < torch.inf for embeddings in (source, target)):
        weight, bias = map_between(source, target)
        encoder.alignment.load_state_dict({"weight": weight, "bias": bias})
