import numpy as np
import pytest
from PIL import Image

from afield.data.legacy_decoding import has_decoding_changed
from tests.support.pixels import PHOTO, build_linear_profile, encode_image, encode_tiff

TWELVE_BIT = np.asarray(PHOTO).astype(np.uint16) * 16
DIAGONAL = np.eye(32, dtype=np.uint8) * 255
CASES = {
    "jpeg": (encode_image(PHOTO, "JPEG"), False),
    "opaque rgba": (encode_image(PHOTO.convert("RGBA"), "PNG"), False),
    "black on transparency": (encode_image(Image.fromarray(np.dstack([DIAGONAL * 0, DIAGONAL])), "PNG"), False),
    "12-bit grey": (encode_tiff(TWELVE_BIT[..., 0]), False),
    "16-bit colour": (encode_tiff(np.asarray(PHOTO).astype(np.uint16) * 257), False),
    "animation": (encode_image(PHOTO, "GIF", save_all=True, append_images=[PHOTO.rotate(180)]), False),
    "corrupt": (b"nonsense", False),
    "profile": (encode_image(PHOTO, "JPEG", icc_profile=build_linear_profile()), True),
    "white on transparency": (encode_image(Image.fromarray(np.dstack([DIAGONAL, DIAGONAL])), "PNG"), True),
    "12-bit colour": (encode_tiff(TWELVE_BIT), True),
    "hot pixel": (encode_tiff(np.where(np.eye(60, 90, 89), 65535, TWELVE_BIT[..., 0])), True),
    "white is zero": (encode_tiff(TWELVE_BIT[..., 0], photometric="miniswhite"), True),
    "rows as pages": (encode_tiff(np.dstack([PHOTO] * 2)), True),
    "fade-in": (encode_image(Image.new("RGB", PHOTO.size), "GIF", save_all=True, append_images=[PHOTO]), True),
}


@pytest.mark.parametrize(("content", "expected"), CASES.values(), ids=CASES)
def test_only_files_with_other_pixels_have_changed(tmp_path, content, expected):
    (path := tmp_path / "image").write_bytes(content)
    assert has_decoding_changed(str(path)) is expected
