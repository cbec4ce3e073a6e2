"""A reference photo, and encoders for it."""

import io
import struct

import numpy as np
import tifffile
from PIL import ImageCms

from afield.data import samples

PHOTO = samples.load_photo("cat").resize((90, 60))
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def compute_mean_difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def encode_image(image, format, **options):
    image.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


def encode_tiff(values, **options):
    tifffile.imwrite(content := io.BytesIO(), values, **options)
    return content.getvalue()


def build_linear_profile(mode="RGB"):
    """Return sRGB's ICC profile with linear tone curves, for RGB or for grey."""
    profile = bytearray(SRGB_PROFILE)
    entry = profile.index(b"rTRC")  # the three channels share one curve
    (offset,) = struct.unpack_from(">I", profile, entry + 4)
    profile[offset : offset + 12] = b"curv" + bytes(8)  # a curve of no points is the identity
    if mode == "L":
        profile[16:20], profile[entry : entry + 4] = b"GRAY", b"kTRC"
    return bytes(profile)
