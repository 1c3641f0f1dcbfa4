"""Generated data sets of class folders."""

import numpy as np
from PIL import Image


def write_classes(root, classes=10, images=10, side=24, suffix=".png"):
    """Each class is a colour under noise, so an encoder can tell them apart, but not perfectly."""
    random = np.random.default_rng(0)
    for name in [f"class{number}" for number in range(classes)] if isinstance(classes, int) else classes:
        (root / name).mkdir(parents=True)
        colour = random.uniform(60, 200, 3)
        for number in range(images):
            pixels = colour + random.normal(0, 20, 3) + random.normal(0, 20, (side, side, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / name / f"{number}{suffix}")
    return root
