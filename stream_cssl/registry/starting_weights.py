"""The encoder that a lineage starts from, and its input statistics."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from torch import nn

from stream_cssl.config.schema import EncoderSettings
from stream_cssl.errors import UserError
from stream_cssl.learning.backbones import pretrained_backbone, random_backbone
from stream_cssl.learning.encoder import Encoder
from stream_cssl.registry.card import Lineage, Normalisation
from stream_cssl_connectors.errors import printable
from stream_cssl_connectors.scene import BRIGHTNESS, REFLECTANCE
from stream_cssl_connectors.sensors import VISIBLE_BANDS, common_name
from stream_cssl_connectors.settings import ChipSettings

# The reflectance that a true-colour rendering shows as white. Land is about twice as bright in the infrared.
_VISIBLE_WHITE, _INFRARED_WHITE = 0.3, 0.6
_COLOURS = ("red", "green", "blue")
_CHOICES = "Set `encoder.weights` to a timm name that this machine can download, to a local file, or to `none`"


def weights_name(settings: EncoderSettings) -> str | None:
    """Checks the names too, which costs no download."""
    architecture, weights = settings.architecture, settings.weights
    if not timm.is_model(architecture):
        close = get_close_matches(architecture, timm.list_models(), n=3)
        advice = f"did you mean {' or '.join(close)}?" if close else "`timm.list_models()` lists them"
        raise UserError(f"`encoder.backbone`: timm has no model {architecture}; {advice}")
    if weights is None or isinstance(weights, Path):
        return weights.name if weights else None
    known = [
        name for name in timm.list_pretrained(f"{architecture}.*") if name.lower() == weights or "." not in weights
    ]
    if not known:
        tags = ", ".join(timm.list_pretrained(f"{architecture}.*")[:5]) or "none"
        raise UserError(
            f"`encoder.weights`: timm has no {weights} weights; for {architecture} it has: {tags}. {_CHOICES}"
        )
    default = timm.get_pretrained_cfg(architecture)
    return known[0] if "." in weights or default is None else f"{architecture}.{default.tag}"


def starting_backbone(settings: EncoderSettings, band_names: Sequence[str], size: int, seed: int) -> nn.Module:
    name, bands = weights_name(settings), [common_name(band) for band in band_names]
    torch.manual_seed(seed)
    try:
        backbone = random_backbone(settings.architecture, len(bands), size).eval()
        with torch.no_grad():
            backbone(torch.zeros(1, len(bands), size, size))
    except Exception as error:  # timm's models fail in every way there is
        raise UserError(
            f"{settings.architecture} cannot take {len(bands)} bands of {size} px ({first_line(error)}); "
            "set `encoder.input_size` to a size that it supports, such as 224"
        ) from None
    if name is None:
        return backbone
    try:
        if isinstance(settings.weights, Path):
            if not settings.weights.is_file():
                raise FileNotFoundError("there is no such file")
            weights = timm.models.load_state_dict(str(settings.weights))
            return pretrained_backbone(settings.architecture, bands, size, weights)
        return pretrained_backbone(name, bands, size)
    except Exception as error:  # and so do the hub, the network and other people's files
        source = settings.weights if isinstance(settings.weights, Path) else name
        raise UserError(f"cannot load {source} into {settings.architecture}: {first_line(error)}. {_CHOICES}") from None


def begin_lineage(
    settings: EncoderSettings,
    chips: ChipSettings,
    input_size: int,
    backbone: nn.Module,
    units: tuple[str, ...],
    resolution: float | None,
    first_chips: Callable[[], NDArray[np.float32]],
) -> tuple[Encoder, Lineage]:
    normalisation = input_statistics(settings, backbone, chips.bands, units, first_chips)
    lineage = Lineage(
        backbone=settings.architecture,
        weights=weights_name(settings),
        input_size=input_size,
        bands=chips.bands,
        units=units,
        normalisation=normalisation,
        chip_size=chips.size,
        resolution=resolution,
    )
    return Encoder(backbone, normalisation.mean, normalisation.std, input_size), lineage


def input_statistics(
    settings: EncoderSettings,
    backbone: nn.Module | None,
    bands: Sequence[str],
    units: Sequence[str],
    first_chips: Callable[[], NDArray[np.float32]],
) -> Normalisation:
    """Where units are absolute, statistics follow from them: a first scene of snow or sea must not set a year's."""
    if settings.mean and settings.std:
        return Normalisation(mean=settings.mean, std=settings.std)
    photo: dict[str, Sequence[float]] = getattr(backbone, "pretrained_cfg", {})
    photo_statistics = np.broadcast_to([photo.get("mean", [0.5]), photo.get("std", [0.25])], (2, 3))
    measured = first_chips() if set(units) - {REFLECTANCE, BRIGHTNESS} else None
    pairs = []
    for at, (band, unit) in enumerate(zip(map(common_name, bands), units, strict=True)):
        if measured is not None and unit not in (REFLECTANCE, BRIGHTNESS):
            values = measured[:, at]
            pairs.append([values.mean(dtype=float), values.std(dtype=float) or 1.0])
        else:
            white = 1 if unit == BRIGHTNESS else _VISIBLE_WHITE if band in VISIBLE_BANDS else _INFRARED_WHITE
            colour = photo_statistics[:, _COLOURS.index(band)] if band in _COLOURS else photo_statistics.mean(axis=1)
            pairs.append(list(white * colour))
    mean, std = (tuple(float(f"{value:.6g}") for value in column) for column in zip(*pairs, strict=True))
    return Normalisation(mean=mean, std=std)


def first_line(error: Exception) -> str:
    return printable(str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__)
