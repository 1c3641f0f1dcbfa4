"""`export`."""

import json
import tempfile
from os import PathLike
from pathlib import Path

import torch

from stream_cssl.config.loading import load_config
from stream_cssl.errors import UserError
from stream_cssl.exporting import to_onnx, to_timm
from stream_cssl.exporting.mlm import item_for
from stream_cssl.registry.card import Card
from stream_cssl.registry.files import read_encoder
from stream_cssl.registry.shelf import Shelf
from stream_cssl.state.directory import StateDirectory
from stream_cssl.state.durable import make_folder

_FORMATS = {"timm": to_timm, "onnx": to_onnx}
_TOLERANCE = 1e-4  # in units of the largest value, where that is above 1
_README, _FIRST_LINE = "README.md", "<!-- Written by `stream-cssl export`, which replaces these files. -->\n"


def export(config: str | PathLike[str], format: str, out: str | PathLike[str], *, version: str | None = None) -> Path:
    """Write a version, by default the serving one, as "timm" or "onnx". Returns the model's file."""
    if (writer := _FORMATS.get(format.strip().lower())) is None:
        raise UserError(f"there is no format {format!r}; use {' or '.join(_FORMATS)}")
    shelf, folder = Shelf.of(StateDirectory(load_config(config).state_dir)), Path(out).expanduser().absolute()
    card = shelf.card(shelf.choose(version))
    _check_replaceable(folder, [each.MODEL_FILE for each in _FORMATS.values() if each is not writer])
    encoder = read_encoder(shelf.folder / card.version, card)
    make_folder(folder)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as name, torch.random.fork_rng([]), torch.no_grad():
        draft = Path(name)
        writer.write(draft, encoder, card)
        chips = encoder.mean + encoder.std * torch.randn(3, len(card.bands), card.chip_size, card.chip_size)
        expected = encoder(chips)
        if not (writer.run(draft, chips, encoder) - expected).abs().max() <= _TOLERANCE * expected.abs().max().clamp(1):
            raise UserError(writer.LIMIT)
        (draft / "item.json").write_text(json.dumps(item_for(card, draft / writer.MODEL_FILE), indent=2) + "\n")
        (draft / _README).write_text(_readme(card, writer.USAGE))
        for file in sorted(draft.iterdir()):
            file.replace(folder / file.name)
    return folder / str(writer.MODEL_FILE)


def _check_replaceable(folder: Path, other_models: list[str]) -> None:
    is_ours = (folder / _README).is_file() and (folder / _README).read_bytes().startswith(_FIRST_LINE.encode())
    ours = [_README, "item.json", "config.json", *(each.MODEL_FILE for each in _FORMATS.values())]
    for name in other_models if is_ours else ours:
        if (folder / name).exists():
            raise UserError(f"{folder / name} is not from an export in this format, so it stays; name another folder")


def _readme(card: Card, usage: str) -> str:
    bands = ", ".join(f"{band} ({unit})" for band, unit in zip(card.bands, card.units, strict=True))
    at = f" at {card.resolution:g} m" if card.resolution else ""
    return (
        f"{_FIRST_LINE}# {card.version}\n\n"
        f"`chips` is an array of (n, {len(card.bands)}, {card.chip_size}, {card.chip_size}){at},\n"
        f"with the bands {bands}.\n"
        f"`folder` is this folder. `embeddings` is (n, {card.embedding_size}), in the space `{card.space}`.\n\n"
        f"```python\n{usage}```\n"
    )
