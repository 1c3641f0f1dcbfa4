"""How busy the machine's devices are, with all processes counted."""

from contextlib import suppress
from dataclasses import dataclass

import psutil
import torch


@dataclass(frozen=True)
class Load:
    name: str
    busy: float
    memory: float


def device_loads(device: torch.device) -> list[Load]:
    loads = [
        Load("cpu", min(psutil.getloadavg()[0] / (psutil.cpu_count() or 1), 1), psutil.virtual_memory().percent / 100)
    ]
    if device.type == "cuda":
        import pynvml

        with suppress(pynvml.NVMLError):  # a slice of a GPU has no such figures
            memory = torch.cuda.device_memory_used(device) / torch.cuda.get_device_properties(device).total_memory
            loads.append(Load(str(device), torch.cuda.utilization(device) / 100, memory))
    return loads
