"""3 x 3 convolutions of small maps as matrix products, by Winograd's minimal filtering (Lavin and Gray 2016).

A tile of 4 x 4 outputs takes 36 products instead of 144. Maps lie as (height, width, batch, channels), so that every
transform is one product over long rows, and autograd gives the backward pass the same saving.
"""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

LARGEST_SIDE = 16  # beyond it, transforming a whole axis at once costs more than it saves
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}  # and infinity; these keep rounding near a direct convolution's


@dataclass(frozen=True)
class Transforms:
    into: Tensor  # (points * tiles, side), with the zero padding left out
    back: Tensor  # (side, points * tiles)
    of_kernel: Tensor  # (points ** 2, 9)
    points: int
    tiles: int

    def kernel(self, weight: Tensor) -> Tensor:
        """From (out, in, 3, 3)."""
        points, (outputs, inputs) = self.points, weight.shape[:2]
        flat = self.of_kernel @ weight.permute(2, 3, 0, 1).reshape(9, -1)
        by_tile_row = flat.view(points, 1, points, outputs, inputs).expand(-1, self.tiles, -1, -1, -1)
        return by_tile_row.reshape(-1, outputs, inputs).transpose(1, 2)

    def convolve(self, maps: Tensor, kernel: Tensor) -> Tensor:
        """With a stride and a padding of 1."""
        (batch, channels, side, _), rows = maps.shape, len(self.into)
        values = self.into @ maps.permute(2, 3, 0, 1).reshape(side, -1)
        values = torch.bmm(self.into.expand(rows, -1, -1), values.view(rows, side, -1))
        values = torch.bmm(values.view(len(kernel), -1, channels), kernel)
        values = torch.bmm(self.back.expand(rows, -1, -1), values.view(rows, rows, -1))
        return (self.back @ values.view(rows, -1)).view(side, side, batch, -1).permute(2, 3, 0, 1)


@cache
@torch.inference_mode(False)
def transforms_for(side: int) -> Transforms:
    tile = 2 if side <= 2 else 4
    points, tiles = tile + 2, -(-side // tile)

    def evaluation(terms: int) -> Tensor:
        finite = torch.vander(torch.tensor(_POINTS[tile], dtype=torch.float64), terms, increasing=True)
        return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])

    into, back = torch.zeros(points, tiles, tiles * tile + 2), torch.zeros(tiles * tile, points, tiles)
    for at in range(tiles):
        into[:, at, at * tile : at * tile + points] = evaluation(points).inverse().T
        back[at * tile : (at + 1) * tile, :, at] = evaluation(tile).T
    of_kernel = torch.kron(evaluation(3), evaluation(3)).float()
    return Transforms(
        into[..., 1 : side + 1].flatten(0, 1).contiguous(), back[:side].flatten(1), of_kernel, points, tiles
    )
