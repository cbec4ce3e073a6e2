"""Decoding of scientific TIFF files: deep samples, extra bands, channels stored as pages, and no-data values."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from afield.common import limits
from afield.common.errors import UnreadableImageError
from afield.data.bands import COLOR_BAND_COUNT, check_pixel_count, has_bands_last, merge_bands
from afield.data.value_scaling import scale_to_uint8

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
MIN_OPAQUE_FRACTION = 0.1  # of the visible pixels, for a band to be alpha; a measured band seldom sits at its maximum
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _PALETTE, _CMYK = 0, 1, 3, 5  # values of PhotometricInterpretation
_ASSOCIATED_ALPHA, _UNASSOCIATED_ALPHA = 1, 2  # values of ExtraSamples
_SIGNED_INTEGER = 2  # a value of SampleFormat
_GDAL_NO_DATA_TAG = 42113


class ImageExtent(NamedTuple):
    """How many images a file holds, and how many bands the first has, alpha aside."""

    page_count: int = 1
    band_count: int = COLOR_BAND_COUNT


def requires_tifffile(image: TiffImagePlugin.TiffImageFile) -> bool:
    """Return whether Pillow would lose bits or bands of `image`, or might take a band for alpha."""
    tags = image.tag_v2
    if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION, _BLACK_IS_ZERO) > _PALETTE:
        return False
    if max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8 or image.mode == "RGBA":
        return True
    is_described_stack = TiffImagePlugin.IMAGEDESCRIPTION in tags and image.is_animated
    has_hidden_bands = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) > 1 or is_described_stack
    return image.mode == "L" and (has_hidden_bands or _SIGNED_INTEGER in tags.get(TiffImagePlugin.SAMPLEFORMAT, ()))


def decode_tiff(stream: BinaryIO, max_side: int | None = None) -> Image.Image:
    """Decode the first three bands of the first image of a TIFF file. `max_side` crops it before it is converted."""
    with _open_tiff(stream) as tiff:
        page = tiff.pages.first
        if page.photometric > _PALETTE:
            raise UnreadableImageError(f"TIFF photometric interpretation {page.photometric!r} is not supported")
        bands, band_count = _read_bands(tiff)
        image = _convert_bands(page, bands[:max_side, :max_side], band_count)
        image.info["icc_profile"] = page.iccprofile
        image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
        return image


def read_tiff_extent(stream: BinaryIO) -> ImageExtent:
    """Count the images and bands of a TIFF file. Overviews and masks are not images."""
    with _open_tiff(stream) as tiff:
        first = tiff.pages.first
        if _has_rows_as_pages(tiff):
            return ImageExtent(1, first.imagewidth)
        pages = (entry.aspage() for entry in tiff.pages)
        page_count = sum(not (page.is_reduced or page.is_mask) for page in pages)
        if channel_count := len(_find_channel_pages(tiff)):
            return ImageExtent(page_count // channel_count, channel_count)
        band_count = COLOR_BAND_COUNT if first.photometric == _CMYK else first.samplesperpixel - _declares_alpha(first)
        return ImageExtent(page_count, band_count)


@contextmanager
def _open_tiff(stream: BinaryIO) -> Iterator[TiffFile]:
    import tifffile

    stream.seek(0)
    with tifffile.TiffFile(stream, name="image", _multifile=False) as tiff:  # OME metadata can name other files
        yield tiff


def _has_rows_as_pages(tiff: TiffFile) -> bool:
    """Return whether this is a (height, width, bands) array, which tifffile by default writes as one page a row."""
    return tiff.is_shaped and tiff.series[0].axes == "QYX" and has_bands_last(tiff.series[0].shape)


def _find_channel_pages(tiff: TiffFile) -> range:
    """Return the pages that hold the channels of the first image of an ImageJ or OME stack, if it has channels."""
    if not tiff.pages.is_multipage or tiff.pages.first.samplesperpixel > 1:
        return range(0)
    axes, shape = tiff.series[0].axes[:-2], tiff.series[0].shape[:-2]
    if "C" not in axes or math.prod(shape) > len(tiff.pages):
        return range(0)
    stride = math.prod(shape[axes.index("C") + 1 :])
    return range(0, shape[axes.index("C")] * stride, stride)


def _read_bands(tiff: TiffFile) -> tuple[np.ndarray, int]:
    """Return at least the bands that are used, as (height, width, bands), and the number that the image has."""
    page = tiff.pages.first
    check_pixel_count(page.imagewidth * page.imagelength)
    if _has_rows_as_pages(tiff):
        _check_decoded_size(tiff.series[0].nbytes)
        return tiff.series[0].asarray(maxworkers=1), page.imagewidth
    if len(channels := _find_channel_pages(tiff)) > 1:
        _check_decoded_size(page.nbytes * len(channels[:COLOR_BAND_COUNT]))
        return np.dstack([tiff.pages[index].asarray() for index in channels[:COLOR_BAND_COUNT]]), len(channels)
    _check_decoded_size(page.nbytes)
    # The unsqueezed axes are planar samples, depth, height, width and interleaved samples.
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1), page.samplesperpixel


def _check_decoded_size(byte_count: int) -> None:
    if byte_count > limits.MAX_IMAGE_BYTES:
        raise UnreadableImageError(f"{byte_count:,} decoded bytes exceeds the limit of {limits.MAX_IMAGE_BYTES:,}")


def _declares_alpha(page: TiffPage) -> bool:
    return bool(page.extrasamples) and page.extrasamples[-1] in (_ASSOCIATED_ALPHA, _UNASSOCIATED_ALPHA)


def _is_alpha(band: np.ndarray) -> bool:
    """Return whether a band that is declared as alpha is one. Writers declare any fourth band so, such as infrared."""
    return bool(np.count_nonzero(band == band.max()) >= MIN_OPAQUE_FRACTION * np.count_nonzero(band))


def _convert_bands(page: TiffPage, bands: np.ndarray, band_count: int) -> Image.Image:
    if page.photometric == _PALETTE and page.colormap is not None:
        return merge_bands(scale_to_uint8(page.colormap.T[bands[..., 0]]))
    has_alpha = _declares_alpha(page) and _is_alpha(bands[..., -1])
    band_count -= has_alpha
    values = bands[..., : min(band_count, COLOR_BAND_COUNT)]
    is_inverted = page.photometric == _WHITE_IS_ZERO
    if is_inverted and values.dtype == np.uint16 and values.min() >= 2**16 - 2**14:
        values, is_inverted = ~values, False  # at most 14 bits, subtracted from 65535
    no_data = page.tags.valueof(_GDAL_NO_DATA_TAG)
    is_reflectance = page.is_geotiff or band_count > COLOR_BAND_COUNT
    color = scale_to_uint8(values, None if no_data is None else float(no_data), is_reflectance)
    color = ~color if is_inverted else color
    if band_count == 2:
        color = np.dstack([color, np.zeros_like(color[..., 0])])
    image = merge_bands(color, bands[..., -1] if has_alpha else None)
    if has_alpha and page.extrasamples[-1] == _ASSOCIATED_ALPHA:
        return Image.frombytes(image.mode[:-1] + "a", image.size, image.tobytes()).convert(image.mode)
    return image
