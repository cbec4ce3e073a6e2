"""Decoding of any supported image to upright 8-bit sRGB."""

import hashlib
import io
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import BinaryIO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from afield.common import limits
from afield.common.errors import UnreadableImageError
from afield.data import high_depth, tiff
from afield.data.animation import is_animation, select_frame
from afield.data.bands import check_pixel_count, convert_array
from afield.data.color import flatten_transparency, get_color_transform
from afield.data.files import FileSignature, open_file, read_file, read_file_signature
from afield.data.jpeg_repair import append_end_marker
from afield.data.records import ImageInput

type Size = tuple[int, int]  # width, height
type Box = tuple[float, float, float, float]  # x1, y1, x2, y2 in upright pixels

# Formats that Pillow decodes itself. EPS, for example, would run Ghostscript on an untrusted file.
FORMATS = "JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "HEIF", "JPEG2000", "PPM", "PSD", "QOI", "DIB", "TGA"
PREFETCH_BYTES = 2**24
LARGE_IMAGE_PIXELS = 40_000_000
_large_image_slots = threading.Semaphore(2)  # a 100-megapixel scan takes 400 MB while it is decoded
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPS = {transpose for orientation, transpose in _TRANSPOSE_BY_ORIENTATION.items() if orientation > 4}

pillow_heif.register_heif_opener()
# Pillow raises at twice this setting and only warns below that. afield's own limit is an error.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, limits.MAX_PIXELS)
warnings.filterwarnings("ignore", "Image size", Image.DecompressionBombWarning)
warnings.filterwarnings(
    "ignore", message=".*(EXIF|exif|Truncated File Read|Metadata Warning|Skipping tag)", module="PIL"
)
# These log, without a file name, failures that afield recovers from or reports itself.
for _logger_name in ("PIL.TiffImagePlugin", "tifffile"):
    logging.getLogger(_logger_name).addHandler(logging.NullHandler())


def get_file_signature(item: ImageInput) -> FileSignature:
    """Return numbers that change whenever a file's content does, or zeros for an image in memory."""
    if not isinstance(item, str):
        return 0, 0, 0
    try:
        return read_file_signature(item)
    except OSError as error:
        raise UnreadableImageError(error.strerror) from error


def prefetch_content(item: ImageInput) -> ImageInput:
    """Return a small file's content, so that hashing and decoding share one read. Other items are unchanged."""
    if not isinstance(item, str) or get_file_signature(item)[0] > PREFETCH_BYTES:
        return item
    with _wrap_decoding_errors():
        return read_file(item)


def compute_digest(item: ImageInput) -> bytes:
    """Return a 16-byte hash of an image's content."""
    with _wrap_decoding_errors():
        if isinstance(item, str):
            with open_file(item) as stream:
                return hashlib.file_digest(stream, "sha256").digest()[:16]  # type: ignore[call-overload]
        if not isinstance(item, bytes):
            image = decode_image(item)
            item = repr(image.size).encode() + image.tobytes()
        return hashlib.sha256(item).digest()[:16]


def validate_and_digest(item: ImageInput) -> bytes:
    """Return an image's digest, raising UnreadableImageError where `decode_image` would, at minimal cost."""
    item = prefetch_content(item)
    if isinstance(item, str | bytes):  # the digest of other items decodes them
        with _wrap_decoding_errors(), open_item(item) as stream:
            _decode_stream(stream, _load_pixels, max_deep_side=1)
    return compute_digest(item)


def decode_image(item: ImageInput, fit: Callable[[Size], Size] | None = None, box: Box | None = None) -> Image.Image:
    """Decode an image to upright 8-bit sRGB.

    Args:
        item: A path, a file's content, a PIL image or an array.
        fit: Maps the upright size of the image, or of `box`, to the output size. By default the size is kept.
        box: The region to return, in upright pixels.

    Raises:
        UnreadableImageError: The image is missing, corrupt or too large, or `box` is outside it.
    """
    with _wrap_decoding_errors():
        if isinstance(item, np.ndarray):
            item = convert_array(item)
        if isinstance(item, Image.Image):
            with _reserve_memory(item):
                return _render_image(item, fit, box, may_draft=False)
        with open_item(item) as stream:
            return _decode_stream(stream, lambda image: _render_image(image, fit, box))


def read_upright_size(item: ImageInput) -> Size:
    """Return an image's size after its EXIF orientation, from its header where the format allows.

    Raises:
        UnreadableImageError: The image is missing or corrupt.
    """
    if isinstance(item, str | bytes):
        with _wrap_decoding_errors(), suppress(UnidentifiedImageError), open_item(item) as stream:
            image = Image.open(stream, formats=FORMATS)
            check_pixel_count(image.width * image.height)
            if not (image.format == "TIFF" and getattr(image, "is_animated", False)):  # its pages may be rows
                return image.size[::-1] if _get_transpose(image) in _AXIS_SWAPS else image.size
    return decode_image(item).size


def limit_long_side(max_side: int) -> Callable[[Size], Size]:
    """Return a `fit` function that shrinks the long side to at most `max_side`."""

    def compute_size(size: Size) -> Size:
        scale = min(1, max_side / max(size))
        return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))

    return compute_size


def open_item(item: str | bytes) -> BinaryIO:
    """Open a path or a file's content as a stream."""
    return io.BytesIO(item) if isinstance(item, bytes) else open_file(item)


def _decode_stream(
    stream: BinaryIO, render: Callable[[Image.Image], Image.Image], max_deep_side: int | None = None
) -> Image.Image:
    """Open `stream` with the decoder that suits it, and return the result of `render`."""
    try:
        image = Image.open(stream, formats=FORMATS)
    except UnidentifiedImageError:
        stream.seek(0)
        if stream.read(4) not in tiff.SIGNATURES:
            raise
        with _large_image_slots:
            return render(tiff.decode_tiff(stream, max_deep_side))
    with _reserve_memory(image):
        if high_depth.is_high_depth(image, stream):
            return render(high_depth.decode_high_depth(image, stream, max_deep_side))
        try:
            return render(image)
        except OSError:
            stream.seek(0)
            if image.format not in ("JPEG", "MPO") or (repaired := append_end_marker(stream.read())) is None:
                raise
            return render(Image.open(io.BytesIO(repaired), formats=["JPEG"]))


def _load_pixels(image: Image.Image) -> Image.Image:
    """Do the part of `_render_image` that can fail, at the smallest size."""
    image.draft(None, (1, 1))
    image.load()
    return image if image.mode in ("RGB", "L") else _render_image(image.crop((0, 0, 1, 1)), None, None)


def _render_image(
    image: Image.Image, fit: Callable[[Size], Size] | None, box: Box | None, may_draft: bool = True
) -> Image.Image:
    """Orient, crop, resize and convert `image`. `may_draft` lets a JPEG decode at reduced size, which modifies it."""
    transpose = _get_transpose(image)
    upright_size = image.size[::-1] if transpose in _AXIS_SWAPS else image.size
    region = _clip_box(box, upright_size) if box else (0, 0, *upright_size)
    size = region[2] - region[0], region[3] - region[1]
    size = fit(size) if fit else size
    if may_draft and not box:
        width, height = size[::-1] if transpose in _AXIS_SWAPS else size
        image.draft(None, (2 * width, 2 * height))  # twice the output size leaves no aliasing
    color_transform = get_color_transform(image)
    pixels = _convert_mode(select_frame(image) if is_animation(image) else image, keep_cmyk=bool(color_transform))
    pixels = pixels if transpose is None else pixels.transpose(transpose)
    pixels = pixels.crop(region) if box else pixels
    pixels = pixels.resize(size, Image.Resampling.BICUBIC, reducing_gap=3.0)
    # The profile is applied after resizing, where it costs least.
    pixels = color_transform.apply(pixels.convert(color_transform.input_mode)) if color_transform else pixels
    pixels = pixels if pixels.mode == "RGB" else pixels.convert("RGB")
    pixels.info = {}  # the orientation and the profile must not be applied to the result again
    return pixels


def _reserve_memory(image: Image.Image) -> AbstractContextManager[object]:
    check_pixel_count(pixel_count := image.width * image.height)
    return _large_image_slots if pixel_count > LARGE_IMAGE_PIXELS else nullcontext()


@contextmanager
def _wrap_decoding_errors() -> Iterator[None]:
    try:
        yield
    except UnreadableImageError:
        raise
    except UnidentifiedImageError as error:
        raise UnreadableImageError("empty, or not an image in a known format") from error
    except Exception as error:  # codecs raise many types on corrupt files
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error) or type(error).__name__) from error


def _get_transpose(image: Image.Image) -> Image.Transpose | None:
    """Return the operation that makes `image` upright. Reading the EXIF block may decode the image."""
    if image.format == "TIFF":  # Pillow applies a TIFF file's orientation itself
        return None
    with suppress(Exception):  # an invalid EXIF block does not invalidate the pixels
        return _TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _clip_box(box: Box, size: Size) -> tuple[int, int, int, int]:
    x1, y1, x2, y2 = (min(max(round(value), 0), side) for value, side in zip(box, size * 2))
    if x2 <= x1 or y2 <= y1:
        raise UnreadableImageError(f"the box {tuple(box)} covers nothing of this {size[0]} × {size[1]} image")
    return x1, y1, x2, y2


def _convert_mode(image: Image.Image, keep_cmyk: bool) -> Image.Image:
    """Return `image` as opaque 8-bit RGB or grey, or as CMYK if it is and `keep_cmyk` is set."""
    if high_depth.is_deep_grey(image):
        return convert_array(np.asarray(image))
    if image.has_transparency_data:
        return flatten_transparency(image)
    return image if image.mode in ("RGB", "L") or (keep_cmyk and image.mode == "CMYK") else image.convert("RGB")
