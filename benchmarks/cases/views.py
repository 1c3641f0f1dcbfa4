"""Two views of each image, as batches on the device."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler

from benchmarks.cases.case import Outcome, Setup, pictures, seconds_of
from stream_cssl.learning.batches import Batches
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.recipe import Recipe
from stream_cssl.learning.views import view_pairs

MEAN, STD, RECIPE = 0.5, 0.25, Recipe()
_IMAGES = 512


class _Transformed(torch.utils.data.Dataset[Any]):
    def __init__(self, images: list[Any], transform: Callable[[Any], Any]) -> None:
        self._images, self._transform = images, transform

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> Any:
        return self._transform(self._images[index])


def _loader(images: list[Any], transform: Callable[[Any], Any], device: str, workers: int) -> Iterator[Tensor]:
    data = _Transformed(images, transform)
    loader = DataLoader(
        data,
        RECIPE.batch_size,
        sampler=RandomSampler(data, replacement=True, num_samples=10**8),
        num_workers=workers,
        pin_memory=device == "cuda",
        multiprocessing_context="fork" if workers else None,
    )
    return (torch.cat([view.to(device, non_blocking=True) for view in pair]) for pair in loader)


def lightly_views(images: Any, size: int, device: str, workers: int) -> Iterator[Tensor]:
    """lightly's transform, cut down to what our views do, on images that are decoded already."""
    os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"
    from lightly.transforms import SimCLRTransform
    from PIL import Image

    colour = {"cj_prob": 1, "cj_bright": RECIPE.jitter, "cj_contrast": RECIPE.jitter, "cj_sat": 0, "cj_hue": 0}
    geometry = {"min_scale": RECIPE.min_crop_area, "vf_prob": 0.5, "rr_prob": 0.5}
    statistics = {"mean": [MEAN] * 3, "std": [STD] * 3}
    transform = SimCLRTransform(size, random_gray_scale=0, gaussian_blur=0, normalize=statistics, **colour, **geometry)
    return _loader([Image.fromarray(image.transpose(1, 2, 0)) for image in images], transform, device, workers)


def _torchvision_views(images: Any, size: int, device: str, workers: int) -> Iterator[Tensor]:
    from torchvision.transforms import v2

    bands, jitter = images.shape[1], RECIPE.jitter
    view = v2.Compose(
        [
            v2.RandomResizedCrop(size, (RECIPE.min_crop_area, 1)),
            v2.RandomHorizontalFlip(),
            v2.RandomVerticalFlip(),
            v2.RandomApply([v2.Lambda(lambda image: image.transpose(1, 2))]),
            *[v2.ColorJitter(jitter, jitter)] * (bands == 3),  # it takes no other number of bands
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize([MEAN] * bands, [STD] * bands, inplace=True),
        ]
    )
    return _loader(list(torch.from_numpy(images)), lambda image: (view(image), view(image)), device, workers)


@dataclass(frozen=True)
class Views:
    size: int
    bands: int
    unit = "images/s"

    def prepare(self, setup: Setup) -> None:
        pass

    def _time(self, batches: Iterable[Tensor], setup: Setup, workers: int = 1) -> Outcome:
        # Enough that what workers have made ahead counts for little.
        count = max(48 * 64**2 * 3 // (self.size**2 * self.bands), 12) * setup.scale * (1 + workers // 3)
        sample = torch.cat(list(islice(batches, 3)))
        seconds = seconds_of(lambda: sum(1 for _ in islice(batches, count)), setup.device)
        evidence = [*sample.shape, float(sample.mean()), float(sample.std())]
        return Outcome(count * RECIPE.batch_size / seconds, evidence)

    def ours(self, setup: Setup) -> Outcome:
        backbone, device = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), torch.device(setup.device)
        encoder = Encoder(backbone, [MEAN] * self.bands, [STD] * self.bands, self.size).to(device)
        batches = Batches(torch.from_numpy(pictures(_IMAGES, self.bands, self.size)) / 255, None, RECIPE, device, 0)
        return self._time(
            (view_pairs(batches.at(step), encoder, RECIPE) for step in range(10**6)),
            setup,
            16 * (device.type == "cuda"),
        )

    def peer(self, setup: Setup) -> Outcome:
        """Whichever library is faster."""
        images, workers = pictures(_IMAGES, self.bands, self.size), len(os.sched_getaffinity(0))
        libraries = [_torchvision_views, *[lightly_views] * (self.bands == 3)]
        outcomes = [self._time(make(images, self.size, setup.device, workers), setup, workers) for make in libraries]
        return max(outcomes, key=lambda outcome: outcome.rate)

    def check(self, ours: Any, peer: Any) -> None:
        """Views are random, so it is their shape, mean and spread that agree."""
        np.testing.assert_allclose(ours, peer, atol=0.05)

    def limit(self, setup: Setup) -> float:
        """Copying the views once."""
        views = torch.rand(2 * RECIPE.batch_size, self.bands, self.size, self.size, device=setup.device)
        return RECIPE.batch_size / min(seconds_of(views.clone, setup.device) for _ in range(8))
