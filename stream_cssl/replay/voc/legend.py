"""Which class each mask value is. Class 0 is the background, and the others are in the order of teaching."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from stream_cssl.errors import UserError
from stream_cssl.segmentation.protocol import VOID
from stream_cssl_connectors.errors import printable

NO_VALUE = -1
MAX_CLASSES = VOID - 1
_VOID_NAMES = ("void", "ignore", "ignored", "nodata", "unlabelled", "unlabeled")
_NUMBERED = re.compile(r"(-?\d{1,9})(?:\.0*)?(?: ?[,:;=)] ?| )(\S.*)")


@dataclass(frozen=True)
class Legend:
    names: tuple[str, ...]
    values: tuple[int, ...]  # the background's is NO_VALUE where every pixel has a class
    void_values: tuple[int, ...] = ()

    @cached_property
    def _classes(self) -> dict[int, int]:
        named = {value: label for label, value in enumerate(self.values)}
        return dict.fromkeys((VOID, *self.void_values), VOID) | named

    def class_of(self, value: int) -> int | None:
        return VOID if value < 0 else self._classes.get(value)


# fmt: off
VOC_LEGEND = Legend(
    (
        "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
        "dining table", "dog", "horse", "motorbike", "person", "potted plant", "sheep", "sofa", "train", "monitor",
    ),
    tuple(range(21)),
)
# fmt: on


def legend_of_values(found: Collection[int]) -> Legend:
    values = sorted(value for value in found if value > 0 and value != VOID)
    if len(values) > MAX_CLASSES:
        raise UserError(f"the masks have {len(values):,} values, and the limit is {MAX_CLASSES}; give a class each one")
    return Legend(("background", *(f"class {value}" for value in values)), (0, *values))


def read_legend(file: Path) -> Legend:
    """A line a class: `value name`, or names alone, which count from 0."""
    tidied = (" ".join(line.replace('"', "").split()).rstrip(",; ") for line in read_lines(file))
    lines = [line for line in tidied if line and not line.startswith("#")]
    numbered = [_NUMBERED.fullmatch(line) for line in lines]
    if any(re.match(r"-?\d", line) for line in lines) and not all(numbered):
        odd = printable(lines[numbered.index(None)][:60])
        raise UserError(f"{file}: the line {odd!r} is not a mask value and a name; write each like `3 water`")
    entries = [(int(m[1]), m[2]) if m else (at, lines[at]) for at, m in enumerate(numbered)]
    names = {value: printable(name)[:64] for value, name in entries}
    if len(names) < len(entries) or len(names) > MAX_CLASSES + 2:
        raise UserError(f"{file} names a mask value twice, or over {MAX_CLASSES} classes; give each value one line")
    plain = {value: re.sub(r"[\W_]", "", name.lower()) for value, name in names.items()}
    void = tuple(value for value in names if plain[value] in _VOID_NAMES or value < 0)
    unnamed = NO_VALUE if 0 in names else 0
    background = next((value for value in names if plain[value] == "background" and value >= 0), unnamed)
    taught = [value for value in names if value not in (background, *void)]
    if len(taught) > MAX_CLASSES:
        raise UserError(f"{file} names {len(taught)} classes, and the limit is {MAX_CLASSES}; merge some")
    return Legend(("background", *(names[value] for value in taught)), (background, *taught), void)


def read_lines(file: Path) -> list[str]:
    try:
        return [line.strip() for line in file.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text; save it as UTF-8") from None
