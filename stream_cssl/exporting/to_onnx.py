"""One ONNX file, from chips in physical units to embeddings."""

import logging
import os
import warnings
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stream_cssl.errors import UserError
from stream_cssl.extras import require_extra
from stream_cssl.learning.encoder import Encoder
from stream_cssl.registry.card import Card

MODEL_FILE = "model.onnx"
USAGE = """\
import onnxruntime

session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
(embeddings,) = session.run(None, {"chips": chips.astype("float32")})
"""
LIMIT = "this backbone does not convert to ONNX exactly; try --format timm"


class _Whole(nn.Module):
    """Resizes by two matrices, because runtimes differ in how they smooth what they shrink."""

    def __init__(self, encoder: Encoder, chip_size: int) -> None:
        super().__init__()
        self.encoder = deepcopy(encoder).to(memory_format=torch.contiguous_format)
        rows = torch.eye(chip_size)[:, None, :, None].expand(-1, -1, -1, chip_size)
        self.along_axis = nn.Buffer(encoder.resize(rows)[:, 0, :, 0].clone())

    def forward(self, chips: Tensor) -> Tensor:
        images = self.encoder.normalise(chips)
        if self.along_axis.shape[0] != self.along_axis.shape[1]:
            images = self.along_axis.T @ images @ self.along_axis
        embeddings: Tensor = self.encoder.embed_images(images)
        return embeddings


def write(folder: Path, encoder: Encoder, card: Card) -> None:
    require_extra("onnx")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Whole(encoder, card.chip_size).eval(),
                (torch.zeros(2, len(card.bands), card.chip_size, card.chip_size),),
                input_names=["chips"],
                output_names=["embeddings"],
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError:
        raise UserError(LIMIT) from None
    assert program is not None
    model: Any = program.model
    for part in (model.graph, *model.graph.all_nodes()):
        part.metadata_props.clear()  # stack traces, with the paths of this machine
    about = {"version": card.version, "space": card.space, "bands": ",".join(card.bands), "units": ",".join(card.units)}
    model.metadata_props.update(about)
    program.save(folder / MODEL_FILE, external_data=False)


def run(folder: Path, chips: Tensor, encoder: Encoder) -> Tensor:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / MODEL_FILE, providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(None, {"chips": chips.numpy()})[0])
