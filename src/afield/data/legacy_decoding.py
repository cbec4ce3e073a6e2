"""Detection of files whose pixels differ from those that release 0.1.0 decoded, for upgrading its indexes."""

import numpy as np
from PIL import Image, ImageOps

from afield.data.animation import is_animation
from afield.data.bands import check_pixel_count
from afield.data.color import get_color_transform
from afield.data.decoding import FORMATS, decode_image
from afield.data.files import open_file
from afield.data.high_depth import is_deep_grey, is_high_depth


def has_decoding_changed(path: str) -> bool:
    """Return whether any pixel of a file differs by more than rounding from release 0.1.0's.

    Only the header of an opaque 8-bit sRGB still image is read. The result is False for a file that either release
    cannot read.
    """
    try:
        with open_file(path) as stream, Image.open(stream, formats=FORMATS) as image:
            if get_color_transform(image):
                return True
            is_unusual = is_deep_grey(image) or image.has_transparency_data or is_animation(image)
            if not (is_unusual or is_high_depth(image, stream)):
                return False
            check_pixel_count(image.width * image.height)
            upright = ImageOps.exif_transpose(image)
            previous = _scale_as_before(upright) if is_deep_grey(image) else _flatten_as_before(upright)
        current = decode_image(path)
    except Exception:  # codecs raise many types on corrupt files
        return False
    if current.size != previous.size:
        return True
    return bool(np.abs(np.asarray(current, np.int16) - np.asarray(previous.convert("RGB"))).max() > 1)


def _flatten_as_before(image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def _scale_as_before(image: Image.Image) -> Image.Image:
    values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    low, high = min(float(values.min()), 0), float(values.max())
    bit_depth = max(8, int(high).bit_length())
    span = high - low if low < 0 else 1 if image.mode == "F" and high <= 1 else 2 ** (bit_depth + bit_depth % 2) - 1
    return Image.fromarray(((values - low) * (255 / (span or 1))).round().astype(np.uint8))
