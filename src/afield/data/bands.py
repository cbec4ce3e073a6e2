"""Conversion of arrays of bands to 8-bit PIL images."""

import numpy as np
from PIL import Image

from afield.common import limits
from afield.common.errors import UnreadableImageError
from afield.data.value_scaling import find_white_level, scale_to_uint8

COLOR_BAND_COUNT = 3
MAX_BAND_COUNT = 16  # a longer last axis is a width


def check_pixel_count(pixel_count: int) -> None:
    """Raise UnreadableImageError if `pixel_count` exceeds the limit."""
    if pixel_count > limits.MAX_PIXELS:
        raise UnreadableImageError(f"{pixel_count:,} pixels exceeds the limit of {limits.MAX_PIXELS:,}")


def has_bands_last(shape: tuple[int, ...]) -> bool:
    """Return whether a 3-D shape is (height, width, bands), and not a stack of grey images."""
    return shape[2] <= MAX_BAND_COUNT and min(shape[:2]) >= 2 * shape[2]


def convert_array(values: np.ndarray) -> Image.Image:
    """Convert (height, width) or (height, width, channels) to 8 bits. The last of two or four channels is alpha."""
    values = np.atleast_3d(values)
    if values.shape[2] in (2, 4):
        return merge_bands(scale_to_uint8(values[..., :-1]), values[..., -1])
    is_multiband = values.shape[2] > COLOR_BAND_COUNT
    return merge_bands(scale_to_uint8(values[..., :COLOR_BAND_COUNT], is_reflectance=is_multiband))


def merge_bands(color: np.ndarray, alpha: np.ndarray | None = None) -> Image.Image:
    """Build an image from one or three uint8 bands, and an alpha band of any type."""
    if alpha is None:
        return Image.fromarray(color[..., 0] if color.shape[2] == 1 else color)
    if alpha.dtype != np.uint8:  # alpha has a bit depth of its own, and is never stretched
        alpha = np.nan_to_num(alpha.astype(np.float32))
        alpha = (alpha * (255 / find_white_level(float(alpha.max())))).clip(0, 255).round().astype(np.uint8)
    return Image.fromarray(np.dstack([color, alpha]))
