"""Reading a version's folder. It needs no ledger, so it can be copied anywhere."""

import json
from os import PathLike
from pathlib import Path

import torch

from stream_cssl.errors import DamagedDataError, UserError
from stream_cssl.learning.backbones import random_backbone
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.model import Model
from stream_cssl.registry.card import CARD_FORMAT, Card
from stream_cssl.registry.tensors import read_tensors

CARD_FILE, MODEL_FILE, TRAINING_FILE = "card.json", "model.safetensors", "training.safetensors"


def load_encoder(path: str | PathLike[str]) -> Encoder:
    """Load a version's folder, such as state/encoders/v0002, as a module from chips to embeddings."""
    folder = Path(path).expanduser()
    if not (folder / CARD_FILE).is_file():
        raise UserError(f"{folder} holds no {CARD_FILE}; pass a version's folder, such as state/encoders/v0001")
    return read_encoder(folder, parse_card((folder / CARD_FILE).read_bytes(), folder))


def parse_card(content: bytes, folder: Path) -> Card:
    try:
        fields = json.loads(content)
        if fields["format"] > CARD_FORMAT:
            raise UserError(f"{folder} was written by a newer release; upgrade stream-cssl")
        return Card.model_validate(fields)
    except (ValueError, KeyError, TypeError):
        raise DamagedDataError(f"{folder / CARD_FILE} is damaged; restore it from a backup") from None


def read_encoder(folder: Path, card: Card) -> Encoder:
    weights = read_tensors(folder / MODEL_FILE, card.checksum)
    with torch.random.fork_rng(devices=[]):
        backbone = random_backbone(card.backbone, len(card.bands), card.input_size)
        encoder = Encoder(backbone, card.normalisation.mean, card.normalisation.std, card.input_size)
    encoder.load_state_dict(weights)
    encoder.to(memory_format=torch.channels_last)
    return encoder.requires_grad_(False)


def read_for_training(folder: Path, card: Card) -> Encoder | Model:
    """Starting weights have no projector, so they cannot teach."""
    encoder = read_encoder(folder, card)
    state = read_tensors(folder / TRAINING_FILE, card.training_checksum)
    return Model.restore(encoder, state) if state else encoder
