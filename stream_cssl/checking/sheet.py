"""A contact sheet of kept and rejected chips."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from stream_cssl.checking.preview import EXAMPLES, Preview
from stream_cssl.pictures import pictures_of

_ROW_INCHES, _CHIP_INCHES = 1.2, 0.9


def draw(scenes: Sequence[tuple[str, Preview]], path: Path) -> None:
    rows = []
    for name, preview in scenes:
        if preview.kept_examples:
            rows.append((f"{name}: kept", preview, [("", chip) for chip in preview.kept_examples]))
        if preview.rejected_examples:
            rows.append((f"{name}: rejected (no data is magenta)", preview, preview.rejected_examples))
    figure = Figure(figsize=(EXAMPLES * _CHIP_INCHES, len(rows) * _ROW_INCHES), layout="constrained", facecolor="0.75")
    for plot, (title, preview, chips) in zip(figure.subplots(len(rows), squeeze=False)[:, 0], rows, strict=True):
        # Text from a feed is not a formula, and the font has few scripts.
        plot.set_title(title.encode("ascii", "replace").decode()[-140:], loc="left", fontsize=9, parse_math=False)
        for at, (reason, chip) in enumerate(chips):
            plot.imshow(_picture(chip, preview), extent=(at, at + 0.96, 0, 0.96), interpolation="nearest")
            if reason:
                plot.text(at + 0.05, 0.05, reason, fontsize=7, color="white", bbox={"color": "black", "pad": 1})
        plot.set(xlim=(0, EXAMPLES), ylim=(0, 0.96))
        plot.axis("off")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def _picture(chip: NDArray[np.float32], preview: Preview) -> NDArray[np.uint8]:
    bands = preview.bands
    ranges = [band.percentiles[::2] or (0, 1) for band in bands]
    return pictures_of(chip[None], [band.band for band in bands], [str(band.unit) for band in bands], ranges)[0, ...]
