"""Does the default recipe beat not training? EuroSAT as five tasks of two classes, scored by kNN over all ten.

python benchmarks/recipe.py --data EUROSAT/2750 --split test --seeds 3 [--set epochs=5 ...]
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.io import decode_image

from stream_cssl.learning.backbones import pretrained_backbone
from stream_cssl.learning.devices import choose_device
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.model import Model
from stream_cssl.learning.recipe import Recipe
from stream_cssl.learning.replay import choose_memory
from stream_cssl.learning.update import Update

SPLITS = {"train": slice(0, 500), "validation": slice(500, 700), "test": slice(700, 1000)}
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load(folder: Path, split: str) -> Tensor:
    """(classes, images, 3, 64, 64), by each class's file numbers"""
    classes = []
    for class_folder in sorted(path for path in folder.iterdir() if path.is_dir()):
        files = sorted(class_folder.glob("*.jpg"), key=lambda file: int(file.stem.rpartition("_")[2]))
        classes.append(torch.stack([decode_image(str(file)) for file in files[SPLITS[split]]]))
    return torch.stack(classes) / 255


@torch.no_grad()
def knn_accuracy(encoder: Encoder, bank: Tensor, queries: Tensor, device: torch.device) -> float:
    def embed(images: Tensor) -> Tensor:
        return functional.normalize(torch.cat([encoder(batch) for batch in images.flatten(0, 1).split(128)]).cpu())

    encoder.to(device)
    neighbours = (embed(queries) @ embed(bank).T).topk(10).indices // bank.shape[1]
    truth = torch.arange(len(queries)).repeat_interleave(queries.shape[1])
    return 100 * float((neighbours.mode().values == truth).float().mean())


def train(start: Encoder, images: Tensor, recipe: Recipe, device: torch.device) -> Encoder:
    previous: Encoder | Model = start
    memory, memory_tasks = images[0, :0], torch.empty(0)
    class_order = torch.randperm(len(images), generator=torch.Generator().manual_seed(recipe.seed))
    for task, classes in enumerate(class_order.split(2), start=1):
        chips = images[classes].flatten(0, 1)
        update = Update(previous, chips, memory, recipe, pretrained=True, device=device, task=task)
        while not update.done:
            update.step()
        previous = model = update.finish()
        kept, added = choose_memory(memory_tasks, len(chips), share=0.1, capacity=10_000, seed=task)
        memory = torch.cat([memory[kept], chips[added]])
        memory_tasks = torch.cat([memory_tasks[kept], torch.full((len(added),), task)])
    return model.encoder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds EuroSAT's class folders")
    parser.add_argument("--split", choices=["validation", "test"], default="validation")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--input-size", type=int, default=128)
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=JSON", help="recipe settings")
    arguments = parser.parse_args()
    settings = {key: json.loads(value) for key, value in (pair.split("=") for pair in arguments.set)}

    device = choose_device("auto")
    bank, queries = load(arguments.data, "train"), load(arguments.data, arguments.split)
    backbone = pretrained_backbone("resnet18.a1_in1k", ["red", "green", "blue"], arguments.input_size)
    start = Encoder(backbone, IMAGENET_MEAN, IMAGENET_STD, arguments.input_size)
    print(f"frozen: {knn_accuracy(start, bank, queries, device):.1f}", flush=True)
    scores = []
    for seed in range(arguments.seeds):
        began = time.perf_counter()
        encoder = train(start, bank, Recipe(seed=seed, **settings), device)
        seconds = time.perf_counter() - began
        scores.append(knn_accuracy(encoder, bank, queries, device))
        print(f"{settings} seed {seed}: {scores[-1]:.1f} after {seconds:.0f} s", flush=True)
    if len(scores) > 1:
        print(f"trained: {statistics.mean(scores):.1f} +- {statistics.stdev(scores):.1f}")


if __name__ == "__main__":
    main()
