"""Turning a new encoder's embeddings into an older one's space."""

import torch
from torch import Tensor

from stream_cssl.learning.batches import as_float
from stream_cssl.learning.calibration import draw_from_stream
from stream_cssl.learning.encoder import Encoder

_FEWEST_CHIPS, _BATCH_SIZE, _ORIENTATIONS = 1024, 32, 8


def rotation_between(source: Tensor, target: Tensor) -> Tensor:
    """The rotation and common scale that bring `source` nearest to `target`, as a linear layer's weight.

    A free linear map or a shift would fit more closely, but would undo what the new encoder has gained.
    """
    left, _, right = torch.linalg.svd(target.double().T @ source.double())
    weight: Tensor = (left @ right).float() * (target.norm() / source.norm())
    return weight


@torch.no_grad()
def align(encoder: Encoder, anchor: Encoder, chips: Tensor, memory: Tensor, seed: int) -> None:
    """Leaves the identity where either encoder gives nothing to fit."""
    torch.manual_seed(seed)
    encoder.reset_alignment()
    count = min(max(2 * encoder.embedding_size, _FEWEST_CHIPS), _ORIENTATIONS * (len(chips) + len(memory)))
    pairs = []
    for number, batch in enumerate(draw_from_stream(chips, memory, count, _BATCH_SIZE)):
        turned = as_float(batch.flip(-1) if number // 4 % 2 else batch).rot90(number, (-2, -1))
        pairs.append(torch.stack([encoder(turned).cpu(), anchor(turned).cpu()]))
    both = torch.cat(pairs, 1)
    source, target = both[:, both.isfinite().all(2).all(0)]
    if all(0 < embeddings.norm() < torch.inf for embeddings in (source, target)):
        encoder.alignment.weight.copy_(rotation_between(source, target))
