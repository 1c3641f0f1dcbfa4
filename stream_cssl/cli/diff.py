"""`versions diff`."""

import json
from dataclasses import asdict
from pathlib import Path

import torch

from stream_cssl.buffer.training_chips import sample_memory
from stream_cssl.comparing.difference import difference
from stream_cssl.comparing.plot import plot
from stream_cssl.config.loading import load_config
from stream_cssl.errors import UserError
from stream_cssl.evaluation.similarity import FEWEST_IMAGES
from stream_cssl.learning.devices import choose_device
from stream_cssl.registry.card import Card
from stream_cssl.registry.files import read_encoder
from stream_cssl.registry.published import published_card
from stream_cssl.state.catalogue import resolve
from stream_cssl.state.directory import StateDirectory

_PLOT_KINDS = (".png", ".svg", ".pdf")


def diff_versions(config_file: Path, names: tuple[str, str], most_chips: int, out: Path, as_json: bool) -> None:
    config, out = load_config(config_file), out.expanduser()
    if out.suffix.lower() not in _PLOT_KINDS:
        raise UserError(f"--out {out}: name a file that ends in one of {', '.join(_PLOT_KINDS)}")
    state, device = StateDirectory(config.state_dir), choose_device(config.device)
    with state.current_ledger() as ledger:
        cards = [published_card(state, ledger, resolve(ledger, name)) for name in names]
        _check_comparable(cards[0], cards[1], config.chips.bands)
        chips = torch.from_numpy(sample_memory(state, ledger, most_chips)).to(device)
    if len(chips) < FEWEST_IMAGES:
        raise UserError(
            f"the replay memory holds {len(chips)} chips, and a comparison needs {FEWEST_IMAGES}; "
            "wait for a task to train, with `buffer.memory_chips` and `buffer.memory_share` above 0"
        )
    first, second = (read_encoder(state.encoders / card.version, card).to(device) for card in cards)
    found, (a, b) = difference(first, second, chips), (card.version for card in cards)
    out.parent.mkdir(parents=True, exist_ok=True)
    plot(found, a, b).savefig(out, dpi=130)
    if as_json:
        print(json.dumps({"versions": [a, b], **asdict(found), "plot": str(out)}, indent=2))
        return
    width = max(len(layer.name) for layer in found.layers) + 2
    print(f"{'Layer':<{width}}{'CKA':>7}{'Neighbours kept':>18}")
    for layer in found.layers:
        print(f"{layer.name:<{width}}{layer.cka:>7.3f}{layer.neighbours_kept:>17.1f}%")
    print(
        f"On {found.chips:,} chips of the replay memory. With {b}'s layers up to that one, {a} keeps that share of "
        f"each chip's {found.neighbours} nearest neighbours.\nThe plot is {out}"
    )


def _check_comparable(first: Card, second: Card, bands: tuple[str, ...]) -> None:
    """The config may change until a task has trained, which leaves starting weights of another kind behind."""
    for key in ("backbone", "input_size", "bands", "normalisation"):
        if getattr(first, key) != getattr(second, key):
            raise UserError(f"{first.version} and {second.version} differ in `{key}`; name two of one lineage")
    if first.bands != bands:
        raise UserError(f"{first.version} reads other bands than `chips.bands`; name later versions")
