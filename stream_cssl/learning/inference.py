"""Running a frozen encoder on many chips."""

import numpy as np
import torch
from numpy.typing import NDArray

from stream_cssl.learning.encoder import Encoder

_BATCH_PIXELS = {"cpu": 64 * 128**2, "cuda": 128 * 224**2}


class Inference:
    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        self.device, self._encoder = device, encoder.to(device).frozen_twin()
        self.batch_size = max(_BATCH_PIXELS[device.type] // encoder.input_size**2, 1)

    def __call__(self, chips: NDArray[np.float32]) -> NDArray[np.float32]:
        # Without TF32, so that embeddings do not depend on the device.
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            batches = torch.from_numpy(chips).split(self.batch_size)
            return torch.cat([self._encoder(batch) for batch in batches]).cpu().numpy()
