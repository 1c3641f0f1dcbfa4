"""The gate's labelled folder. Its files are read as /v1/embed reads an upload."""

from pathlib import Path

import numpy as np
import torch
from fastapi import HTTPException
from numpy.typing import NDArray

from stream_cssl.config.schema import ProbeSettings
from stream_cssl.errors import UserError
from stream_cssl.evaluation.exam import Exam
from stream_cssl.listing import files_in, subfolders
from stream_cssl.registry.card import Card, Lineage
from stream_cssl.serving.array_uploads import NPY_MAGIC, chips_of_array
from stream_cssl.serving.parameters import UploadParameters
from stream_cssl.serving.raster_uploads import cutter_for_raster

_SUFFIXES = (".tif", ".tiff", ".jp2", ".png", ".jpg", ".jpeg", ".npy")
_FEWEST_IN_A_CLASS, _MOST_CHIPS, _MOST_BYTES = 10, 20_000, 2**26


def list_probe(settings: ProbeSettings) -> dict[Path, list[Path]]:
    """Files by class folder."""
    folders = subfolders(settings.path) if settings.path.is_dir() else []
    classes = {folder: files for folder in folders if (files := sorted(files_in(folder, _SUFFIXES)))}
    if len(classes) < 2:
        raise UserError(
            f"`gate.probe`: {settings.path} is no folder of class folders; give it two or more, each with "
            "GeoTIFF, JPEG 2000, PNG, JPEG or .npy files"
        )
    _check_count(sum(map(len, classes.values())))
    return classes


def read_probe(settings: ProbeSettings, lineage: Lineage, min_clear: float) -> Exam:
    card = Card.model_construct(**dict(lineage), version="the encoder")  # as the errors will call it
    bands = settings.bands and ",".join(settings.bands)
    parameters = UploadParameters.model_validate(settings.model_dump(exclude={"path"}) | {"bands": bands})
    chips, labels = [], list[int]()
    for label, (folder, files) in enumerate(list_probe(settings).items()):
        for file in files:
            try:
                chips.append(_chips_of(file, card, parameters, min_clear))
            except (HTTPException, OSError, ValueError) as error:
                raise UserError(f"`gate.probe`: {file}: {getattr(error, 'detail', error)}") from None
            labels += [label] * len(chips[-1])
            _check_count(len(labels))
        if (count := labels.count(label)) < _FEWEST_IN_A_CLASS:
            raise UserError(
                f"`gate.probe`: {folder} has {count} example(s), and a class needs {_FEWEST_IN_A_CLASS}; "
                "add some, or move the folder away"
            )
    return Exam(torch.from_numpy(np.concatenate(chips)), torch.tensor(labels))


def _chips_of(file: Path, card: Card, parameters: UploadParameters, min_clear: float) -> NDArray[np.float32]:
    """A raster gives its most central chip alone, since its others would be their own nearest neighbours."""
    if file.stat().st_size > _MOST_BYTES:
        raise ValueError("it is larger than 64 MiB; give cut-outs that show one class")
    content = file.read_bytes()
    if content.startswith(NPY_MAGIC):
        return chips_of_array(content, card, parameters, _MOST_CHIPS)
    with cutter_for_raster(content, card, parameters, min_clear) as cutter:
        if len(cells := cutter.cells()):
            central = np.square(cells - cells.mean(0)).sum(1).argmin()
            for block in cutter.cut(cells[[central]]):
                return block.pixels
    raise ValueError(f"its centre holds no whole chip of {card.chip_size} px with data; replace it, or move it away")


def _check_count(examples: int) -> None:
    if examples > _MOST_CHIPS:
        raise UserError(f"`gate.probe` holds more than {_MOST_CHIPS:,} examples; a few thousand are plenty")
