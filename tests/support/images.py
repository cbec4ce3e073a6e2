"""Generated test images."""

import os

import numpy as np
from PIL import Image


def write_random_image(path, seed=None, size=(24, 16)):
    """Write a small image that differs for every `seed`, and by default for every `path`."""
    generator = np.random.default_rng(list(os.fsencode(path)) if seed is None else seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = generator.integers(256, size=(4, 6, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize(size).save(path, Image.registered_extensions().get(path.suffix.lower(), "PNG"))
    return path


def write_image_tree(root, *relative_paths):
    for relative_path in relative_paths:
        write_random_image(root / relative_path)
    return root
