"""card.json: all that one must know to use a version."""

import json
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict

from stream_cssl.errors import DamagedDataError, UserError
from stream_cssl.learning.recipe import Recipe

if TYPE_CHECKING:
    from stream_cssl.learning.update import Update
    from stream_cssl.state.layout import ChipLayout

CARD_FORMAT = 2  # 1 had no readout among its weights
CARD_FILE, MODEL_FILE, TRAINING_FILE = "card.json", "model.safetensors", "training.safetensors"


class Normalisation(BaseModel):
    mean: tuple[float, ...]
    std: tuple[float, ...]


class Lineage(BaseModel):
    """What stays the same from a version to its children."""

    model_config = ConfigDict(frozen=True)

    backbone: str
    weights: str | None  # the timm name or file name that the lineage started from; None for random weights
    input_size: int
    bands: tuple[str, ...]
    units: tuple[str, ...]
    normalisation: Normalisation
    chip_size: int
    resolution: float | None  # metres; None until a georeferenced scene has arrived

    def takes(self, layout: "ChipLayout") -> bool:
        return (self.bands, self.units, self.chip_size) == (layout.bands, layout.units, layout.size)


class Training(BaseModel):
    chips: int
    replayed_chips: int
    steps: int
    skipped_steps: int
    device: str
    precision: str
    recipe: dict[str, Any]

    @classmethod
    def of(cls, update: "Update", recipe: Recipe, chips: int, replayed_chips: int) -> "Training":
        return cls(
            chips=chips,
            replayed_chips=replayed_chips,
            steps=update.steps,
            skipped_steps=update.steps_skipped,
            device=update.device.type,
            precision="bf16" if update.bf16 else "fp32",
            recipe=asdict(recipe),
        )


class GateResult(BaseModel):
    measure: str  # halves or probe
    examples: int
    scores: dict[str, float] = {}  # of candidate, serving and start
    effective_rank: float | None = None
    outcome: str = "passed"
    reason: str | None = None  # why it was held back

    def failing(self, outcome: str, reason: str) -> "GateResult":
        return self.model_copy(update={"outcome": outcome, "reason": reason})


class Compatibility(BaseModel):
    space: str  # its parent's
    measure: str
    points_lost: float  # in an index of that space's first version; negative is a gain
    kept: bool


class Card(Lineage):
    format: int = CARD_FORMAT
    version: str
    created: datetime
    parent: str | None
    teacher: str | None
    task: int | None
    embedding_size: int
    space: str  # embeddings are comparable only within one space
    losses: dict[str, float | None] | None
    training: Training | None
    gate: GateResult | None = None
    compatibility: Compatibility | None = None
    checksum: str  # of model.safetensors
    training_checksum: str  # of training.safetensors

    @property
    def lineage(self) -> Lineage:
        return Lineage.model_validate(self.model_dump(include=set(Lineage.model_fields)))


def parse_card(content: bytes, folder: Path) -> Card:
    try:
        fields = json.loads(content)
        if fields["format"] > CARD_FORMAT:
            raise UserError(f"{folder} was written by a newer release; upgrade stream-cssl")
        return Card.model_validate(fields)
    except (ValueError, KeyError, TypeError):
        raise DamagedDataError(f"{folder / CARD_FILE} is damaged; restore it from a backup") from None
