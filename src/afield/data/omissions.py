"""Reporting of the pages and bands that decoding leaves out."""

import threading
from typing import Self

import numpy as np

from afield.common.formatting import format_count
from afield.common.progress import logger
from afield.data.bands import COLOR_BAND_COUNT
from afield.data.decoding import open_item
from afield.data.files import get_suffix
from afield.data.records import ImageInput
from afield.data.tiff import SIGNATURES, ImageExtent, read_tiff_extent

NAMED_IMAGE_COUNT = 5


def read_extent(item: ImageInput) -> ImageExtent:
    """Count the pages and bands of a TIFF file or an array. Overviews and masks are not pages."""
    if isinstance(item, np.ndarray) and item.ndim == 3 and item.shape[2] > 4:
        return ImageExtent(band_count=item.shape[2])
    if not isinstance(item, str | bytes):
        return ImageExtent()
    if not (get_suffix(item) in ("tif", "tiff") if isinstance(item, str) else item.startswith(SIGNATURES)):
        return ImageExtent()
    try:
        with open_item(item) as stream:
            return read_tiff_extent(stream)
    except Exception:  # decoding reports a corrupt file
        return ImageExtent()


class OmissionReporter:
    """A context manager that warns about the first few images with unread pages or bands, and counts the others."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._image_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if (unnamed_count := self._image_count - NAMED_IMAGE_COUNT) > 0:
            images = format_count(unnamed_count, "other image")
            logger.warning("Pages or bands were also left out of %s; `afield inspect` lists them.", images)

    def check_image(self, item: ImageInput) -> None:
        """Record `item` if decoding leaves out part of it. This is thread-safe and never raises."""
        extent, clauses = read_extent(item), []
        if extent.page_count > 1:
            clauses.append(f"has {extent.page_count:,} pages: only the first is read")
        if extent.band_count > COLOR_BAND_COUNT:
            clauses.append(f"has {extent.band_count:,} bands: bands 1, 2 and 3 are used as red, green and blue")
        if not clauses:
            return
        with self._lock:
            self._image_count += 1
            if self._image_count <= NAMED_IMAGE_COUNT:
                logger.warning("%s %s.", item if isinstance(item, str) else "An image in memory", "; ".join(clauses))
