import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from afield.common.errors import UnreadableImageError
from afield.data.decoding import decode_image, read_upright_size
from tests.support.pixels import PHOTO, compute_mean_difference, encode_image

JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_rows": 1}]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "tiff", "gif", "mpo", "jp2", "heic", "bmp"])
def test_the_format_is_taken_from_the_content(tmp_path, suffix):
    PHOTO.save(path := tmp_path / f"a.{suffix}")
    assert compute_mean_difference(decode_image(str(path.rename(tmp_path / "b.jpg"))), PHOTO) < 8


@pytest.mark.parametrize("mode", ["L", "CMYK", "1", "LA", "P"])
def test_modes(mode):
    image = PHOTO.convert(mode)
    assert compute_mean_difference(decode_image(encode_image(image, "TIFF")), image.convert("RGB")) < 1


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_ordinary_files_have_exactly_pillows_pixels(format):
    content = encode_image(PHOTO, format)
    assert compute_mean_difference(decode_image(content), Image.open(io.BytesIO(content))) == 0


@pytest.mark.parametrize("suffix", ["jpg", "tiff", "webp", "png", "avif", "heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_sizes_and_boxes_are_upright(tmp_path, suffix, orientation):
    tagged = PHOTO.copy()
    tagged.getexif()[0x0112] = orientation
    upright, path, box = ImageOps.exif_transpose(tagged), str(tmp_path / f"a.{suffix}"), (5, 10, 45, 55)
    options = {"compression": "jpeg"} if suffix == "tiff" else {}
    PHOTO.save(path, exif=tagged.getexif().tobytes(), quality=95, **options)
    assert read_upright_size(path) == upright.size
    assert compute_mean_difference(decode_image(decode_image(path)), upright) < 6  # it is rotated only once
    assert compute_mean_difference(decode_image(path, box=box), upright.crop(box)) < 6


def test_an_invalid_exif_block_is_ignored():
    content = encode_image(PHOTO, "JPEG", exif=b"Exif\0\0nonsense", quality=95)
    assert compute_mean_difference(decode_image(content), PHOTO) < 4


def test_the_pixel_limit_is_checked_on_the_header():
    def build_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = build_chunk(b"IHDR" + struct.pack(">IIBBBBB", 20000, 20000, 8, 0, 0, 0, 0))
    with pytest.raises(UnreadableImageError, match="exceeds the limit"):
        decode_image(b"\x89PNG\r\n\x1a\n" + header + build_chunk(b"IDAT"))


def test_a_hundred_megapixels():
    content = encode_image(Image.new("L", (10000, 10000), 77), "PNG", compress_level=1)
    assert decode_image(content, lambda _: (8, 8)).getpixel((3, 3)) == (77, 77, 77)


@pytest.mark.parametrize("options", JPEG_OPTIONS)
@pytest.mark.parametrize("trailer", [b"", bytes(64), b"\0\0Trailer" + np.random.default_rng(0).bytes(4096)], ids=len)
def test_a_complete_jpeg_without_its_end_marker_is_read(options, trailer):
    content = encode_image(PHOTO, "JPEG", **options)
    assert compute_mean_difference(decode_image(content[:-2] + trailer), decode_image(content)) == 0


@pytest.mark.parametrize("options", JPEG_OPTIONS)
@pytest.mark.parametrize("missing_bytes", [20, 300])
def test_a_jpeg_that_lacks_image_data_is_unreadable(options, missing_bytes):
    with pytest.raises(UnreadableImageError, match="truncated"):
        decode_image(encode_image(PHOTO, "JPEG", quality=95, **options)[:-missing_bytes])


def test_a_jpeg_that_ends_at_a_restart_marker_is_unreadable():
    content = encode_image(PHOTO, "JPEG", restart_marker_rows=1)
    with pytest.raises(UnreadableImageError, match="truncated"):
        decode_image(content[: content.rindex(b"\xff\xd1")])


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
def test_an_animation_that_starts_blank_gives_a_representative_frame(format):
    frames = [Image.blend(Image.new("RGB", PHOTO.size), PHOTO, opacity) for opacity in (0, 0.3, 1, 0.1)]
    content = encode_image(frames[0], format, save_all=True, append_images=frames[1:], lossless=True)
    assert compute_mean_difference(decode_image(content), PHOTO) < 5
    with Image.open(io.BytesIO(content)) as opened:
        assert compute_mean_difference(decode_image(opened), PHOTO) < 5
        assert opened.tell() == 0
        opened.load()
    assert decode_image(opened).size == PHOTO.size  # its file is closed


def test_an_animation_that_starts_with_content_gives_its_first_frame():
    content = encode_image(PHOTO, "PNG", save_all=True, append_images=[ImageOps.autocontrast(PHOTO).rotate(180)])
    assert compute_mean_difference(decode_image(content), PHOTO) == 0
