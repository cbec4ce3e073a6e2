"""Bundled sample photos and augmented views of them, for validating compiled networks and for the demo."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from afield.data.decoding import decode_image

PHOTO_NAMES = (
    "astronaut", "cat", "coffee", "retina", "rocket", "coins",
    "photographer", "galaxies", "handwriting", "tissue", "bricks", "horse",
)  # fmt: skip


def load_photo(name: str) -> Image.Image:
    return decode_image(str(Path(__file__).with_name("sample_photos") / f"{name}.jpg"))


def create_random_view(image: Image.Image, generator: np.random.Generator, strength: float = 1.0) -> Image.Image:
    """Return `image` with a random rotation, crop, brightness, contrast and saturation."""
    image = image.rotate(strength * generator.uniform(-12, 12), Image.Resampling.BILINEAR, fillcolor="white")
    margins = strength * generator.uniform(0.03, 0.2, 4) * (image.size * 2)
    image = ImageOps.crop(image, tuple(margins.astype(int).tolist()))
    for enhancer in ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color:
        image = enhancer(image).enhance(1 + strength * generator.uniform(-0.35, 0.35))
    return image


def create_line_drawing(image: Image.Image) -> Image.Image:
    """Return the edges of `image` in black on white, which cause activations unlike those of photos."""
    import cv2

    edges = cv2.Canny(np.asarray(image.convert("L").filter(ImageFilter.GaussianBlur(5))), 25, 50, L2gradient=True)
    lines = Image.fromarray(~edges)
    return ImageOps.expand(lines.filter(ImageFilter.MinFilter(3)), 48, "white").convert("RGB")
