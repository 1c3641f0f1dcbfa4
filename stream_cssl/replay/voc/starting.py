"""The segmenters that training starts from: on random weights, timm's, a file's or a published version's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median_low

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from stream_cssl.errors import UserError
from stream_cssl.registry.card import Card, Normalisation
from stream_cssl.registry.files import read_card, read_encoder
from stream_cssl.registry.starting_weights import first_line, input_statistics, starting_backbone, weights_name
from stream_cssl.replay.images import ImageFormat
from stream_cssl.replay.voc.catalogue import Catalogue
from stream_cssl.replay.voc.plan import Stage
from stream_cssl.replay.voc.settings import SegmenterSettings
from stream_cssl.segmentation import erfnet
from stream_cssl.segmentation.network import Blueprint, Segmenter
from stream_cssl.segmentation.protocol import POOLED
from stream_cssl_connectors.scene import BRIGHTNESS, UNKNOWN_UNIT
from stream_cssl_connectors.sensors import common_name


class StartingPoint:
    """Its input statistics are placeholders until `measure` has run."""

    def __init__(self, settings: SegmenterSettings, catalogue: Catalogue, images: ImageFormat, photos: bool) -> None:
        self._settings, bands = settings, images.bands
        self._card = card = read_card(settings.version) if settings.version else None
        read = _places_of(card, bands) if card else tuple(range(len(bands)))
        if not settings.statistics_fit(len(read)):
            raise UserError(f"give both `encoder.mean` and `encoder.std`, each with {len(read)} values")
        self._bands = [bands[at] for at in read]
        self._units = (BRIGHTNESS if images.eight_bit else UNKNOWN_UNIT,) * len(read)
        self.name = f"version {card.version}" if card else weights_name(settings)
        self.weights = self._backbone() if settings.weights else None
        self._blueprint = Blueprint(
            network=settings.network,
            backbone=settings.architecture,
            backbone_size=card.input_size if card else settings.input_size,
            input_size=settings.input_size,
            tile_size=None if photos else median_low(min(t.height, t.width) for t in catalogue.parts["train"]),
            bands=bands,
            read_bands=read,
            mean=(0.5,) * len(read),
            std=(0.25,) * len(read),
            classes=catalogue.legend.names,
            mask_values=catalogue.legend.values,
        )

    def measure(self, first_images: Callable[[], NDArray[np.float32]]) -> None:
        """A version's own statistics hold only for images in its units."""
        settings, card, read = self._settings, self._card, self._blueprint.read_bands
        statistics: Normalisation
        if card and not settings.mean and card.units == self._units and UNKNOWN_UNIT not in card.units:
            statistics = card.normalisation
        else:
            statistics = input_statistics(
                settings, self.weights, self._bands, self._units, lambda: first_images()[:, list(read)]
            )
        self._blueprint = replace(self._blueprint, mean=statistics.mean, std=statistics.std)

    def is_pretrained(self, stage: Stage) -> bool:
        return self.weights is not None and self._has_backbone(stage)

    def segmenter(self, stage: Stage, outputs: int) -> Segmenter:
        backbone = self._blueprint.backbone if self._has_backbone(stage) else None
        if not backbone and len(self._bands) > erfnet.MAX_BANDS:
            raise UserError(f"ERFNet takes at most {erfnet.MAX_BANDS} bands; pass --set network=fpn --studies none")
        blueprint = replace(
            self._blueprint, network=stage.network, backbone=backbone, weight_norm=stage.loss == "unce_wn"
        )
        torch.manual_seed(stage.seed)
        try:
            segmenter = Segmenter(blueprint, outputs)
            if self.weights and backbone:
                segmenter.get_submodule("encoder.backbone").load_state_dict(self.weights.state_dict())
        except Exception as error:  # timm's models fail in every way there is
            raise UserError(
                f"cannot put a {stage.network} decoder on {backbone} at {blueprint.input_size} px "
                f"({first_line(error)}); choose another `encoder.network`, `encoder.input_size` or --studies"
            ) from None
        return segmenter

    def _has_backbone(self, stage: Stage) -> bool:
        return (self._settings.network if stage.network == POOLED else stage.network) != "erfnet"

    def _backbone(self) -> nn.Module:
        settings = self._settings
        if self._card and settings.version:
            return read_encoder(settings.version, self._card).backbone
        return starting_backbone(settings, self._bands, settings.input_size, seed=0)


def _places_of(card: Card, bands: Sequence[str]) -> tuple[int, ...]:
    """Where the images have each of the version's bands."""
    places = {common_name(band): at for at, band in enumerate(bands)}
    if missing := [band for band in card.bands if common_name(band) not in places]:
        raise UserError(
            f"{card.version} reads {', '.join(card.bands)}, and the images have no band named {missing[0]} (they have "
            f"{', '.join(bands)}); name their bands in file order with --set bands=..., or choose another version"
        )
    return tuple(places[common_name(band)] for band in card.bands)
