"""Keeps an image encoder current on a satellite feed, without labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_cssl import losses
    from stream_cssl.buffer.view import open_buffer
    from stream_cssl.embedding.api import embed
    from stream_cssl.errors import UserError
    from stream_cssl.exporting.api import export
    from stream_cssl.registry.files import load_encoder
    from stream_cssl.registry.segmenters import load_segmenter
    from stream_cssl.searching.api import search

__all__ = ["UserError", "embed", "export", "load_encoder", "load_segmenter", "losses", "open_buffer", "search"]

_HOMES = {
    "embed": "embedding.api",
    "search": "searching.api",
    "export": "exporting.api",
    "open_buffer": "buffer.view",
    "load_encoder": "registry.files",
    "load_segmenter": "registry.segmenters",
    "UserError": "errors",
}


def __getattr__(name: str) -> Any:
    # Torch takes seconds to import, which `--help` and the ingest role should not pay.
    if name == "losses":
        return import_module("stream_cssl.losses")
    if name in _HOMES:
        return getattr(import_module(f"stream_cssl.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'stream_cssl' has no attribute {name!r}")
