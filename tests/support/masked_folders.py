"""Generated images with masks: each class is a colour, in quarters of the image."""

import numpy as np
from PIL import Image

COLOURS = np.random.default_rng(1).integers(30, 225, (256, 8))


def quarters(number, values=(1, 2, 3, 4), side=32):
    """Every third mask has a second class."""
    first, second = values[number % len(values)], values[(number + 1) % len(values)] if number % 3 == 0 else 0
    return np.array([[first, 0], [second, first]], np.uint8).repeat(side // 2, 0).repeat(side // 2, 1)


def painted(mask, bands=3):
    return COLOURS[mask, :bands].transpose(2, 0, 1)


def write_pair(image_file, mask_file, mask):
    for file, pixels in ((image_file, painted(mask).transpose(1, 2, 0)), (mask_file, mask)):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(file)


def write_masked(root, count=40, images="images", masks="masks", **options):
    for number in range(count):
        write_pair(root / images / f"p{number}.png", root / masks / f"p{number}.png", quarters(number, **options))
    return root
