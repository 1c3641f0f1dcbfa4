"""A version's folder. It needs no ledger, so it can be copied anywhere."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path

import torch

from stream_cssl.errors import UserError
from stream_cssl.learning.backbones import random_backbone
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.model import Model
from stream_cssl.registry.card import (
    CARD_FILE,
    MODEL_FILE,
    TRAINING_FILE,
    Card,
    Compatibility,
    GateResult,
    Lineage,
    Training,
    parse_card,
)
from stream_cssl.registry.tensors import read_tensors, tensors_to_bytes
from stream_cssl.state.durable import checksum


@dataclass(frozen=True)
class Provenance:
    parent: str | None = None
    teacher: str | None = None
    task: int | None = None
    losses: dict[str, float | None] | None = None
    training: Training | None = None
    gate: GateResult | None = None
    compatibility: Compatibility | None = None


def version_files(
    name: str, model: Encoder | Model, lineage: Lineage, provenance: Provenance
) -> tuple[Card, dict[str, bytes]]:
    encoder, training_state = (model.encoder, model.training_state()) if isinstance(model, Model) else (model, {})
    files = {MODEL_FILE: tensors_to_bytes(encoder.state_dict()), TRAINING_FILE: tensors_to_bytes(training_state)}
    model_checksum = checksum(files[MODEL_FILE])
    fit = provenance.compatibility
    card = Card(
        **dict(lineage),
        **vars(provenance),
        version=name,
        created=datetime.now(UTC),
        embedding_size=encoder.embedding_size,
        space=fit.space if fit and fit.kept else f"{name}-{model_checksum[-8:]}",
        checksum=model_checksum,
        training_checksum=checksum(files[TRAINING_FILE]),
    )
    files[CARD_FILE] = card.model_dump_json(indent=2).encode() + b"\n"
    return card, files


def load_encoder(path: str | PathLike[str]) -> Encoder:
    """Load a version's folder, such as state/encoders/v0002, as a module from chips to embeddings."""
    folder = Path(path).expanduser()
    return read_encoder(folder, read_card(folder))


def read_card(folder: Path) -> Card:
    if not (folder / CARD_FILE).is_file():
        raise UserError(f"{folder} holds no {CARD_FILE}; pass a version's folder, such as state/encoders/v0001")
    return parse_card((folder / CARD_FILE).read_bytes(), folder)


def read_encoder(folder: Path, card: Card) -> Encoder:
    return encoder_from(read_tensors(folder / MODEL_FILE, card.checksum), card)


def encoder_from(weights: Mapping[str, torch.Tensor], card: Card) -> Encoder:
    with torch.random.fork_rng(devices=[]):
        backbone = random_backbone(card.backbone, len(card.bands), card.input_size)
        encoder = Encoder(backbone, card.normalisation.mean, card.normalisation.std, card.input_size)
    encoder.load_weights(weights)
    encoder.to(memory_format=torch.channels_last)
    return encoder.requires_grad_(False)


def read_for_training(folder: Path, card: Card) -> Encoder | Model:
    """Starting weights have no projector, so they cannot teach."""
    encoder = read_encoder(folder, card)
    state = read_tensors(folder / TRAINING_FILE, card.training_checksum)
    return Model.restore(encoder, state) if state else encoder
