"""A version that embeds chips, and can be sent to another machine."""

import threading
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from stream_cssl.registry.card import MODEL_FILE, Card
from stream_cssl.registry.shelf import Shelf
from stream_cssl.state.durable import read_checked

if TYPE_CHECKING:
    from stream_cssl.learning.inference import Inference


class Embedder:
    """Torch is imported at the first use, so scenes can be read meanwhile."""

    def __init__(self, card: Card, weights: bytes, device: str) -> None:
        self.card, self._weights, self._device = card, weights, device
        self._inference: Inference | None = None
        self._lock = threading.RLock()

    @classmethod
    def of(cls, shelf: Shelf, name: str, device: str) -> Self:
        card = shelf.card(name)
        return cls(card, read_checked(shelf.folder / name / MODEL_FILE, card.checksum), device)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.card, self._weights, self._device)

    def load(self) -> "Inference":
        if self._inference:
            return self._inference
        with self._lock:
            if self._inference is None:
                import safetensors.torch

                from stream_cssl.learning.devices import choose_device
                from stream_cssl.learning.inference import Inference
                from stream_cssl.registry.files import encoder_from

                encoder = encoder_from(safetensors.torch.load(self._weights), self.card)
                self._inference = Inference(encoder, choose_device(self._device))
            return self._inference

    def embed(self, chips: NDArray[np.float32]) -> NDArray[np.float32]:
        with self._lock:
            return self.load()(chips)
