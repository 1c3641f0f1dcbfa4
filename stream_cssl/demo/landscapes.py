"""Generated land cover, as red, green and blue reflectance."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Image = NDArray[np.float64]


def noise(random: Generator, size: int, scale: float) -> Image:
    """Smooth noise of unit variance, with features about `scale` pixels across."""
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size))
    field = np.fft.irfft2(np.fft.rfft2(random.normal(size=(size, size))) * np.exp(-((frequency * scale) ** 2)))
    return np.asarray(field / field.std())


def _colour(*reflectance: float) -> Image:
    return np.array(reflectance)[:, None, None]


def _parcels(random: Generator, size: int, width: int, palette: list[list[float]]) -> tuple[Image, NDArray[np.bool_]]:
    """A tilted patchwork, and the lines between its patches."""
    angle = random.uniform(0, np.pi)
    y, x = np.mgrid[:size, :size] + 4 * np.stack([noise(random, size, 200), noise(random, size, 200)])
    across = (x * np.cos(angle) + y * np.sin(angle)) / width
    along = (y * np.cos(angle) - x * np.sin(angle)) / (1.6 * width) + 0.4 * np.floor(across)
    colours = np.array(palette)[random.integers(len(palette), size=(64, 64))] * random.uniform(0.8, 1.2, (64, 64, 1))
    image = colours[np.floor(across).astype(int) % 64, np.floor(along).astype(int) % 64].transpose(2, 0, 1)
    return image, (across % 1 < 1.2 / width) | (along % 1 < 0.8 / width)


def forest(random: Generator, size: int) -> Image:
    canopy = 1 + 0.18 * noise(random, size, 3) + 0.15 * noise(random, size, 30)
    land = np.where(noise(random, size, 35) > 1.1, _colour(0.08, 0.11, 0.05), _colour(0.03, 0.06, 0.025) * canopy)
    return np.where(noise(random, size, 110) > 1.2, _colour(0.015, 0.035, 0.07), land)


def farmland(random: Generator, size: int) -> Image:
    crops = [[0.05, 0.10, 0.04], [0.20, 0.17, 0.09], [0.14, 0.10, 0.07], [0.09, 0.13, 0.05]]
    fields, hedges = _parcels(random, size, 14, crops)
    fields = np.where(hedges, _colour(0.04, 0.06, 0.03), fields * (1 + 0.04 * noise(random, size, 4)))
    return np.where(noise(random, size, 90) > 0.9, forest(random, size), fields)


def town(random: Generator, size: int) -> Image:
    roofs = [[0.22, 0.12, 0.09], [0.17, 0.17, 0.17], [0.27, 0.26, 0.25], [0.06, 0.09, 0.05]]
    blocks, streets = _parcels(random, size, 6, roofs)
    blocks = np.where(streets, _colour(0.08, 0.08, 0.09), blocks * (1 + 0.15 * noise(random, size, 2)))
    return np.where(noise(random, size, 120) > 0.6, farmland(random, size), blocks)


LAND_COVERS: dict[str, Callable[[Generator, int], Image]] = {"forest": forest, "farmland": farmland, "town": town}
