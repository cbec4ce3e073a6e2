"""Conversion of transparency and ICC profiles to opaque sRGB."""

import functools
import io
import itertools
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

WHITE = 255, 255, 255
GREY = 128, 128, 128  # white and black content both show on it
NEAR_WHITE_LEVEL = 216
SAMPLE_SIDE = 96
SRGB_TOLERANCE = 3  # in 8-bit levels: the sRGB profiles in circulation differ slightly from one another
_PROFILE_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}


def flatten_transparency(image: Image.Image) -> Image.Image:
    """Composite `image` on white or, if its content would not show on white, on grey."""
    rgba = image if image.mode == "RGBA" else image.convert("RGBA")
    alpha = rgba.getchannel("A")
    min_alpha, max_alpha = alpha.getextrema()
    if min_alpha == 255 or max_alpha == 0:  # an alpha channel of zeros is padding, not transparency
        return rgba.convert("RGB")
    flattened = Image.new("RGB", image.size, GREY if _is_white_content(rgba) else WHITE)
    flattened.paste(rgba, mask=alpha)
    return flattened


def _is_white_content(rgba: Image.Image) -> bool:
    """Return whether both the content and its outline are largely white.

    The outline alone is white on a cut-out with a halo, and the content alone on a white shape with a dark outline.
    """
    size = min(rgba.width, SAMPLE_SIDE), min(rgba.height, SAMPLE_SIDE)
    red, green, blue, alpha = np.moveaxis(np.asarray(rgba.resize(size, Image.Resampling.NEAREST)), -1, 0)
    content = alpha > alpha.max() // 2
    white = content & (np.minimum(np.minimum(red, green), blue) >= NEAR_WHITE_LEVEL)
    if 3 * np.count_nonzero(white) <= np.count_nonzero(content):
        return False
    padded = np.pad(content, 1, constant_values=True)
    outline = content & ~(padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:])
    return bool(2 * np.count_nonzero(white & outline) > np.count_nonzero(outline))


def get_color_transform(image: Image.Image) -> ImageCmsTransform | None:
    """Return the transform from the image's ICC profile to sRGB, or None if the profile is absent, invalid or sRGB."""
    profile = image.info.get("icc_profile")
    transform = _build_color_transform(profile) if profile and isinstance(profile, bytes) else None
    if transform is None:
        return None
    # Editors leave a stale profile behind when they change an image's mode.
    mode = {"CMYK": "CMYK", "P": "RGB", "PA": "RGB"}.get(image.mode) or Image.getmodebase(image.mode)
    return transform if transform.input_mode == mode else None


@functools.lru_cache(maxsize=32)
def _build_color_transform(profile: bytes) -> ImageCmsTransform | None:
    from PIL import ImageCms

    if (mode := _PROFILE_MODES.get(profile[16:20])) is None:
        return None
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    colors = np.array([list(itertools.product(range(0, 256, 51), repeat=3))], np.uint8)
    probe = Image.fromarray(colors).convert(mode)
    difference = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(difference).max() > SRGB_TOLERANCE else None
