"""Decoding of images with more than 8 bits a sample or with extra bands, which Pillow truncates or rejects."""

from typing import BinaryIO

import numpy as np
from PIL import Image, TiffImagePlugin

from afield.common.errors import UnreadableImageError
from afield.data.bands import convert_array
from afield.data.tiff import decode_tiff, requires_tifffile

_JPEG_2000_SIZE_MARKER, _JPEG_2000_DEPTH_OFFSET = b"\xff\x4f\xff\x51", 38
_PNG_DEPTH_OFFSET = 24


def is_deep_grey(image: Image.Image) -> bool:
    """Return whether Pillow holds `image` as one band of more than 8 bits."""
    return image.mode in ("I", "F") or image.mode.startswith("I;")


def is_high_depth(image: Image.Image, stream: BinaryIO) -> bool:
    """Return whether Pillow would lose bits or bands of `image`, which it opened from `stream`."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return requires_tifffile(image)
    if image.format not in ("PNG", "JPEG2000", "PPM") or image.mode not in ("RGB", "RGBA", "LA"):
        return False
    if image.format == "PPM":
        return image.tile[0].codec_name == "ppm" and image.tile[0].args[-1] > 255  # type: ignore[attr-defined]
    stream.seek(0)
    if image.format == "PNG":
        return stream.read(_PNG_DEPTH_OFFSET + 1)[-1] > 8
    size_segment = stream.read(2**20).partition(_JPEG_2000_SIZE_MARKER)[2]
    return bool(size_segment) and size_segment[_JPEG_2000_DEPTH_OFFSET] >= 8  # it stores the depth minus 1


def decode_high_depth(image: Image.Image, stream: BinaryIO, max_side: int | None = None) -> Image.Image:
    """Decode an image for which `is_high_depth` is true, keeping its metadata. `max_side` is as in `decode_tiff`."""
    if image.format == "TIFF":
        return decode_tiff(stream, max_side)
    import cv2

    stream.seek(0)
    if (values := cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise UnreadableImageError("the image data is truncated or corrupt")
    converted = convert_array(values[:max_side, :max_side, [2, 1, 0, 3][: values.shape[2]]])  # OpenCV's order is BGRA
    converted.info = {key: image.info[key] for key in ("icc_profile", "exif") if key in image.info}
    return converted
