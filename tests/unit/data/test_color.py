import numpy as np
import pytest
from PIL import Image, ImageDraw

from afield.data.decoding import decode_image
from tests.support.pixels import PHOTO, SRGB_PROFILE, build_linear_profile, compute_mean_difference, encode_image

LINEAR_128_IN_SRGB = 188  # 255 × (1.055 × (128 / 255) ** (1 / 2.4) − 0.055)


def draw_icon(fill, outline=None):
    icon = Image.new("RGBA", (64, 64), (0, 0, 0, 0))
    ImageDraw.Draw(icon).ellipse((8, 8, 56, 56), fill, outline, 2)
    return icon


def test_a_black_drawing_is_composited_on_white():
    drawn = np.eye(8, dtype=np.uint8)
    rgba = encode_image(Image.fromarray(np.dstack([drawn * 0] * 3 + [drawn * 255])), "PNG")
    (palette := Image.fromarray(drawn)).putpalette([0] * 6)
    for content in rgba, encode_image(palette, "PNG", transparency=0):
        assert (np.asarray(decode_image(content))[..., 0] == 255 - 255 * drawn).all()


@pytest.mark.parametrize(("format", "mode"), [("PNG", "RGBA"), ("PNG", "LA"), ("GIF", "RGBA"), ("WEBP", "RGBA")])
@pytest.mark.parametrize("fill", ["white", "#f0f0e8"])
def test_white_content_gets_a_background_on_which_it_shows(format, mode, fill):
    decoded = decode_image(encode_image(draw_icon(fill).convert(mode), format))
    assert decoded.getpixel((0, 0)) == (128, 128, 128)
    assert min(decoded.getpixel((32, 32))) > 225


@pytest.mark.parametrize(("fill", "outline"), [("white", "black"), ("red", "white"), ("yellow", None)])
def test_content_that_shows_on_white_stays_on_white(fill, outline):
    assert decode_image(draw_icon(fill, outline)).getpixel((0, 0)) == (255, 255, 255)


def test_an_alpha_channel_of_zeros_is_ignored():
    (image := PHOTO.copy()).putalpha(0)
    assert compute_mean_difference(decode_image(image), PHOTO) == 0


@pytest.mark.parametrize(
    ("format", "mode"), [("JPEG", "RGB"), ("TIFF", "RGB"), ("PNG", "RGBA"), ("PNG", "P"), ("JPEG", "L"), ("PNG", "LA")]
)
def test_an_icc_profile_is_converted_to_srgb_once(format, mode):
    image = Image.new("RGB", (16, 16), (128, 128, 128))
    image = image.quantize() if mode == "P" else image.convert(mode)
    content = encode_image(image, format, icc_profile=build_linear_profile("L" if mode in ("L", "LA") else "RGB"))
    assert np.abs(np.asarray(decode_image(decode_image(content)), int) - LINEAR_128_IN_SRGB).max() <= 1


@pytest.mark.parametrize(
    "profile", [SRGB_PROFILE, bytes(16) + b"RGB !", build_linear_profile("L")], ids=["srgb", "corrupt", "other mode"]
)
def test_other_profiles_change_no_pixel(profile):
    assert compute_mean_difference(decode_image(encode_image(PHOTO, "PNG", icc_profile=profile)), PHOTO) == 0
