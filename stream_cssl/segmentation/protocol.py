"""Which classes each step teaches, and which images it may use. Class 0 is the background."""

from collections.abc import Set

VOID = 255
SETTINGS = ("overlapped", "disjoint", "full_disjoint")
POOLED = "pooled"  # the network that gives one prediction an image


def classes_by_step(split: tuple[int, ...] | None, classes: int) -> tuple[range, ...]:
    """The last number repeats, so 15-1 of 20 classes has six steps. By default the last quarter is new."""
    split = split or (classes - max(classes // 4, 1), max(classes // 4, 1))
    if sum(split) > classes:
        raise ValueError(f"it needs {sum(split)} classes besides the background, and there are {classes}")
    steps: list[range] = []
    while (first := steps[-1].stop if steps else 1) <= classes:
        steps.append(range(first, min(first + split[min(len(steps), len(split) - 1)], classes + 1)))
    return tuple(steps)


def is_kept(present: Set[int], current: range, setting: str) -> bool:
    """`present` holds an image's classes, without background and void."""
    has_future, has_old = any(c >= current.stop for c in present), any(c < current.start for c in present)
    barred = {"overlapped": False, "disjoint": has_future, "full_disjoint": has_future or has_old}[setting]
    return not barred and any(c in current for c in present)


def tile_windows(height: int, width: int, side: int) -> list[tuple[slice, slice]]:
    """Equal tiles of about `side` pixels that cover the image once."""

    def cuts(length: int) -> list[slice]:
        count = max(round(length / side), 1)
        return [slice(at * length // count, (at + 1) * length // count) for at in range(count)]

    return [(rows, columns) for rows in cuts(height) for columns in cuts(width)]
