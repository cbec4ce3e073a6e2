"""Thumbnails for a report's galleries."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from PIL import Image

from afield.api.previews import decode_preview
from afield.api.reports.blocks import Gallery, Picture, Tone
from afield.classification.classifier import Classifier
from afield.common.concurrency import parallel_map
from afield.common.errors import AfieldError
from afield.data import drawing
from afield.data.decoding import Box
from afield.data.sources import ImageInput

GALLERY_SIZE = 18  # full rows at three and at six columns
THUMBNAIL_SIDE = 192
JPEG_QUALITY = 75


@dataclass(frozen=True)
class GalleryEntry:
    """An image to show. `box` is in its upright pixels."""

    image: ImageInput
    path: str
    caption: Sequence[str]
    tone: Tone = ""
    box: Box | None = None


def build_gallery(
    entries: Iterable[GalleryEntry], title: str = "", max_count: int = GALLERY_SIZE, model: Classifier | None = None
) -> Gallery:
    """Draw the first `max_count` entries, with the heat maps of `model` if it has them."""
    selected = list(islice(entries, max_count))
    return Gallery(list(parallel_map(lambda entry: _draw_picture(entry, model), selected)), title)


def _draw_picture(entry: GalleryEntry, model: Classifier | None) -> Picture:
    box = None
    try:
        thumbnail, (width, height) = decode_preview(entry.image, THUMBNAIL_SIDE, model)
        if entry.box:
            x1, y1, x2, y2 = (min(max(value / side, 0), 1) for value, side in zip(entry.box, (width, height) * 2))
            box = x1, y1, x2 - x1, y2 - y1
    except AfieldError:  # moved, deleted, or only ever in memory
        thumbnail = Image.new("RGB", (THUMBNAIL_SIDE, THUMBNAIL_SIDE), "lightgrey")
    jpeg = drawing.encode_jpeg(thumbnail, JPEG_QUALITY)
    return Picture(jpeg, thumbnail.width / thumbnail.height, entry.path, entry.caption, entry.tone, box)
