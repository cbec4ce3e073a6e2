import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from afield.common.errors import UnreadableImageError
from afield.data.decoding import decode_image, read_upright_size
from afield.data.omissions import read_extent
from afield.data.tiff import ImageExtent
from tests.support.pixels import PHOTO, build_linear_profile, compute_mean_difference, encode_image, encode_tiff

PIXELS = np.asarray(PHOTO)
TWELVE_BIT = (PIXELS / 255 * 4095).round().astype(np.uint16)
FIVE_BANDS = np.dstack([PIXELS, PIXELS[..., :2]])
CHANNELS_OF_TWO_SLICES = np.stack([np.moveaxis(FIVE_BANDS, -1, 0), np.zeros((5, 60, 90), np.uint8)], 1)
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (TWELVE_BIT, {}),
        (TWELVE_BIT, {"compression": "lzw", "predictor": True, "byteorder": ">"}),
        (TWELVE_BIT, {"bigtiff": True, "tile": (16, 16)}),
        (TWELVE_BIT, BANDS),
        (np.moveaxis(TWELVE_BIT, -1, 0), {"photometric": "rgb", "planarconfig": "separate"}),
        (np.dstack([TWELVE_BIT, np.full((60, 90), 4095, np.uint16)]), {}),
        (PIXELS / np.float32(255), {"photometric": "rgb", "compression": "zlib", "predictor": True}),
        (FIVE_BANDS, BANDS),
        (FIVE_BANDS, {}),
        (FIVE_BANDS / 255, {}),
        (FIVE_BANDS[..., :4], {}),
        (np.stack([np.moveaxis(TWELVE_BIT, -1, 0), np.zeros((3, 60, 90), np.uint16)]), {"imagej": True}),
        (CHANNELS_OF_TWO_SLICES, {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CZYX"}}),
        (np.moveaxis(FIVE_BANDS, -1, 0), {"photometric": "minisblack", "planarconfig": "separate"}),
        (FIVE_BANDS / 255, BANDS),
        ((FIVE_BANDS / 255 * 10000).astype(np.uint16), BANDS),
        (np.rot90(TWELVE_BIT), {"extratags": [(274, "H", 1, 6)]}),
    ],
)
def test_a_deep_tiff_equals_its_eight_bit_copy(values, options):
    content = encode_tiff(values, **options)
    assert compute_mean_difference(decode_image(content), PIXELS) == 0
    assert read_upright_size(content) == PHOTO.size


@pytest.mark.parametrize("suffix", [".png", ".ppm", ".jp2"])
@pytest.mark.parametrize("values", [TWELVE_BIT, PIXELS.astype(np.uint16) * 257], ids=["12 bits", "16 bits"])
def test_other_deep_formats_equal_their_eight_bit_copy(suffix, values):
    options = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == ".jp2" else []
    content = cv2.imencode(suffix, values[..., ::-1], options)[1].tobytes()
    assert compute_mean_difference(decode_image(content), PIXELS) == 0


def test_a_deep_grey_png():
    decoded = decode_image(encode_image(Image.fromarray(TWELVE_BIT[..., 0]), "PNG"))
    assert compute_mean_difference(decoded.getchannel(0), PIXELS[..., 0]) == 0


@pytest.mark.parametrize("values", [~PIXELS, 4095 - TWELVE_BIT, ~TWELVE_BIT, 1 - PIXELS / np.float32(255)])
def test_white_is_zero_is_not_a_negative(values):
    decoded = decode_image(encode_tiff(values[..., 0], photometric="miniswhite"))
    assert compute_mean_difference(decoded.getchannel(0), PIXELS[..., 0]) == 0


def test_a_declared_no_data_value_is_black():
    values, expected = TWELVE_BIT.copy(), PIXELS.copy()
    values[:30], expected[:30] = 4500, 0
    content = encode_tiff(values, extratags=[(42113, "s", 0, "4500")])
    assert compute_mean_difference(decode_image(content), expected) == 0


def test_a_deep_tiff_keeps_its_profile_and_transparency():
    values = np.full((4, 4, 4), 128 * 257, np.uint16)
    values[:2, :, 3], values[2:, :, 3] = 0, 65535
    decoded = decode_image(encode_tiff(values, photometric="rgb", iccprofile=build_linear_profile()))
    assert np.asarray(decoded)[:, 0, 0].tolist() == [255, 255, 188, 188]


def test_a_truncated_deep_tiff_is_unreadable():
    with pytest.raises(UnreadableImageError):
        decode_image(encode_tiff(FIVE_BANDS / 255, **BANDS)[:5000])


def test_pages_and_bands_are_counted_without_alpha_and_overviews(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(np.dstack([PIXELS, PIXELS[..., 0]]))
        writer.write(PIXELS[::2, ::2], subfiletype=1)
    assert read_extent(str(path)) == ImageExtent(1, 3)
    assert read_extent(encode_tiff(np.stack([FIVE_BANDS] * 2), **BANDS)) == ImageExtent(2, 5)
    assert read_extent(encode_tiff(FIVE_BANDS)) == ImageExtent(1, 5)
    assert read_extent(encode_tiff(CHANNELS_OF_TWO_SLICES.swapaxes(0, 1), imagej=True)) == ImageExtent(2, 5)
