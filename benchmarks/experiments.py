"""The command line and the data that recipe.py and gate.py share."""

import argparse
from pathlib import Path

import torch

from stream_cssl.learning.devices import choose_device
from stream_cssl.replay.images import decode, survey
from stream_cssl.replay.scenes.datasets import find_class_folders
from stream_cssl.replay.scenes.experiment import Experiment
from stream_cssl.replay.scenes.settings import BenchmarkSettings
from stream_cssl.replay.scenes.splits import split_images


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", choices=["eurosat", "resisc45", "folder"])
    parser.add_argument("data", type=Path)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as for --set, on the cpu preset")
    parser.add_argument("--seeds", type=int, default=3)
    return parser


def load_experiment(arguments: argparse.Namespace, settings: BenchmarkSettings) -> Experiment:
    folders = find_class_folders(arguments.dataset, arguments.data)
    split = split_images(folders, settings.data)
    side = settings.data.image_size or settings.input_size
    wanted = survey(split.files, side, settings.data.bands, folders.known.bands if folders.known else ())
    pixels = torch.stack([decode(file, wanted) for file in split.files])
    return Experiment(settings, split, wanted, pixels, choose_device(settings.device))
