"""Keeping freed memory in the process. glibc would return each step's tensors, and fault every page in again."""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
# Larger blocks still go back, so that they cannot fragment the heap. An older glibc refuses the second size.
_LARGEST_KEPT = (2**25, 2**27)


def keep_freed_memory() -> None:
    """For a process of our own, not for a user's program."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_TRIM_THRESHOLD, 2**30)
        mallopt(_ARENA_MAX, 1)
        for size in _LARGEST_KEPT:
            mallopt(_MMAP_THRESHOLD, size)


def return_freed_memory() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
