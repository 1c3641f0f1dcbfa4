"""Chips a second in a distilled update, by precision and with or without torch.compile.

python benchmarks/update.py [--backbone resnet50 --input-size 224] [--no-compile]
"""

import argparse
import statistics
import time

import torch

from stream_cssl.learning.backbones import random_backbone
from stream_cssl.learning.devices import choose_device, uses_bf16
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.model import Model
from stream_cssl.learning.recipe import Recipe
from stream_cssl.learning.update import Update

_WARM_UP_STEPS = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--input-size", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--no-compile", action="store_true")
    arguments = parser.parse_args()

    device, size = choose_device("auto"), arguments.input_size
    encoder = Encoder(random_backbone(arguments.backbone, 3, size), [0.5] * 3, [0.25] * 3, size)
    teacher = Model(encoder, Recipe().projector_size)
    chips = torch.rand(arguments.batch_size * (arguments.steps + _WARM_UP_STEPS), 3, 64, 64)
    recipes = [
        Recipe(epochs=1, batch_size=arguments.batch_size, head_warmup=0, precision=precision, compile=compiled)
        for precision in ("fp32", "bf16")
        for compiled in (False, True)
        if (precision == "fp32" or uses_bf16("auto", device)) and not (compiled and arguments.no_compile)
    ]
    for recipe in recipes:
        update = Update(teacher, chips, None, recipe, pretrained=True, device=device, task=2)
        seconds = []
        while not update.done:
            began = time.perf_counter()
            update.step()
            seconds.append(time.perf_counter() - began)
        rates = [recipe.batch_size / step for step in seconds[_WARM_UP_STEPS:]]
        print(
            f"{device.type} {recipe.precision} compile={recipe.compile}: median {statistics.median(rates):.0f} chips/s "
            f"({min(rates):.0f} to {max(rates):.0f}), first step {seconds[0]:.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
