"""Fitting an encoder's readout to all that the stream has shown."""

from collections.abc import Iterator

import torch
from torch import Tensor

from stream_cssl.learning.batches import as_float
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.optimising import DivergedError
from stream_cssl.learning.readout import earlier_stages, pooled_stages
from stream_cssl.learning.recipe import Recipe
from stream_cssl.learning.views import make_views

_TURNS_AND_FLIPS = Recipe(min_crop_area=1, jitter=0)
_MEMORY_WEIGHT = 10  # the memory holds about a tenth of the past
_FEWEST_PAIRS, _MOST_PAIRS = 64, 4096


def pairs_for(chips_trained: int) -> int:
    """So many that fitting costs at most about a sixth of the training."""
    return min(max(chips_trained // 2, _FEWEST_PAIRS), _MOST_PAIRS)


def draw_from_stream(chips: Tensor, memory: Tensor, count: int, batch_size: int) -> Iterator[Tensor]:
    """Batches of random chips, in which the past has its true weight."""
    weights = torch.cat([torch.ones(len(chips)), torch.full((len(memory),), _MEMORY_WEIGHT)])
    for rows in weights.multinomial(count, replacement=True).split(batch_size):
        fresh = rows < len(chips)
        yield torch.cat([chips[rows[fresh]], memory[rows[~fresh] - len(chips)]])


@torch.no_grad()
def view_features(
    encoder: Encoder, chips: Tensor, memory: Tensor | None, pairs: int, batch_size: int
) -> tuple[list[int], list[Tensor], list[Tensor]]:
    """What `Readout.fitted` takes, for random chips in two random orientations."""
    device, size, memory = encoder.mean.device, encoder.input_size, chips[:0] if memory is None else memory
    with torch.autocast(device.type, enabled=False):
        stages = earlier_stages(encoder.backbone, encoder.mean.new_zeros(1, len(encoder.mean), size, size))
    batches, backbone = [], encoder.frozen_twin().backbone
    for drawn in draw_from_stream(chips, memory, pairs, batch_size):
        batch = as_float(drawn.to(device))
        views = make_views(batch.repeat(2, 1, 1, 1), encoder, _TURNS_AND_FLIPS)
        pooled = pooled_stages(backbone, views.contiguous(memory_format=torch.channels_last), stages)
        batches.append([stage.cpu().view(2, len(batch), -1) for stage in pooled])
    by_stage = [torch.cat(parts, 1) for parts in zip(*batches, strict=True)]
    finite = torch.cat(by_stage, 2).isfinite().all(2).all(0)
    if not finite.any():
        raise DivergedError("the trained encoder's embeddings are not finite")
    return stages, [stage[0, finite] for stage in by_stage], [stage[1, finite] for stage in by_stage]
