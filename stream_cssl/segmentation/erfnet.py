"""ERFNet (Romera et al. 2018), with its layers numbered 0 to 21 as the forgetting paper has them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

FEATURES, DECODED_FEATURES, STRIDE = 128, 16, 8
_FIRST_FILTERS = 13  # beside the pooled bands, which makes 16 channels of RGB
MAX_BANDS = 63 - _FIRST_FILTERS


def erfnet_encoder(bands: int) -> nn.Sequential:
    return nn.Sequential(
        _Downsample(bands, bands + _FIRST_FILTERS),
        _Downsample(bands + _FIRST_FILTERS, 64),
        *(_Residual(64, dropout=0.03) for _ in range(5)),
        _Downsample(64, FEATURES),
        *(_Residual(FEATURES, dilation, dropout=0.3) for dilation in 2 * (2, 4, 8, 16)),
    )


def erfnet_decoder() -> nn.Sequential:
    return nn.Sequential(
        *(_Upsample(FEATURES, 64), _Residual(64), _Residual(64)),
        *(_Upsample(64, DECODED_FEATURES), _Residual(DECODED_FEATURES), _Residual(DECODED_FEATURES)),
    )


def _norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=1e-3)


class _Downsample(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.filters, self.norm = nn.Conv2d(inputs, outputs - inputs, 3, stride=2, padding=1), _norm(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        filtered = self.filters(maps)
        return functional.relu(self.norm(torch.cat([filtered, functional.max_pool2d(maps, 2).to(filtered.dtype)], 1)))


class _Upsample(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.filters = nn.ConvTranspose2d(inputs, outputs, 3, stride=2, padding=1, output_padding=1)
        self.norm = _norm(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        return functional.relu(self.norm(self.filters(maps)))


class _Residual(nn.Module):
    def __init__(self, channels: int, dilation: int = 1, dropout: float = 0) -> None:
        super().__init__()

        def factorised(reach: int) -> list[nn.Module]:
            return [
                nn.Conv2d(channels, channels, (3, 1), padding=(reach, 0), dilation=(reach, 1)),
                nn.ReLU(inplace=True),
                nn.Conv2d(channels, channels, (1, 3), padding=(0, reach), dilation=(1, reach)),
                _norm(channels),
            ]

        self.branch = nn.Sequential(*factorised(1), nn.ReLU(inplace=True), *factorised(dilation), nn.Dropout2d(dropout))

    def forward(self, maps: Tensor) -> Tensor:
        return functional.relu(maps + self.branch(maps))
