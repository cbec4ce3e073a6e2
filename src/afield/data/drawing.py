"""Rendering of thumbnails, contact sheets and keypoint matches."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from afield.common import outputs
from afield.common.concurrency import parallel_map
from afield.common.errors import UnreadableImageError
from afield.data.decoding import Box, decode_image, limit_long_side
from afield.data.records import ImageInput

THUMBNAIL_SIDE = 128
MARGIN = 4
CAPTION_HEIGHT = 22
MATCH_PANEL_SIZE = 640, 400
MATCH_LINE_COUNT = 40
MATCH_COLOR = 255, 214, 0
OUTPUT_MARKER = b"made by afield"  # a comment that identifies the images that afield may overwrite


def encode_jpeg(image: Image.Image, quality: int = 85) -> bytes:
    """Return `image` as a JPEG file with `OUTPUT_MARKER`."""
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality, comment=OUTPUT_MARKER)
    return content.getvalue()


def validate_image_output(path: outputs.PathLike) -> Path:
    """Return `path`, raising AfieldError if it exists and afield did not draw it."""
    return outputs.validate_output_file(
        path, "a picture that afield drew", lambda file: OUTPUT_MARKER in outputs.read_file_header(file)
    )


def save_image(image: Image.Image, path: outputs.PathLike) -> None:
    """Save atomically, as PNG if `path` has that extension and otherwise as JPEG."""
    from PIL.PngImagePlugin import PngInfo

    with outputs.replace_atomically(validate_image_output(path), is_durable=False) as temporary_path:
        if temporary_path.suffix.lower() == ".png":
            (metadata := PngInfo()).add_text("Comment", OUTPUT_MARKER)
            image.save(temporary_path, pnginfo=metadata)
        else:
            temporary_path.write_bytes(encode_jpeg(image))


def create_thumbnail(item: ImageInput, side: int = THUMBNAIL_SIDE) -> Image.Image:
    """Return an image with its long side at most `side`, or a grey placeholder if it is no longer readable."""
    try:
        return decode_image(item, limit_long_side(side))
    except UnreadableImageError:
        return Image.new("RGB", (side, side), "lightgrey")


def draw_contact_sheet(rows: Sequence[tuple[str, Sequence[ImageInput]]], across: int = 1) -> Image.Image:
    """Draw a captioned strip of thumbnails for each of `rows`, with `across` strips side by side."""
    strip_width = max(len(items) for _, items in rows) * (THUMBNAIL_SIDE + MARGIN) + 3 * MARGIN
    strip_height = THUMBNAIL_SIDE + CAPTION_HEIGHT + MARGIN
    sheet = Image.new("RGB", (across * strip_width, math.ceil(len(rows) / across) * strip_height), "white")
    canvas = ImageDraw.Draw(sheet)
    thumbnails = parallel_map(create_thumbnail, [item for _, items in rows for item in items])
    for index, (caption, items) in enumerate(rows):
        left, top = index % across * strip_width + MARGIN, index // across * strip_height
        canvas.text((left, top + MARGIN), caption, "black", font_size=14)
        for column in range(len(items)):
            cell = ImageOps.pad(next(thumbnails), (THUMBNAIL_SIDE, THUMBNAIL_SIDE), color="whitesmoke")
            sheet.paste(cell, (left + column * (THUMBNAIL_SIDE + MARGIN), top + CAPTION_HEIGHT))
    return sheet


def draw_matched_points(
    query: ImageInput, box: Box | None, hit: ImageInput, query_points: np.ndarray, hit_points: np.ndarray
) -> Image.Image:
    """Draw two images side by side, with lines between points whose coordinates run from 0 to 1."""
    left, right = (
        ImageOps.contain(decode_image(item, limit_long_side(max(MATCH_PANEL_SIZE)), region), MATCH_PANEL_SIZE)
        for item, region in ((query, box), (hit, None))
    )
    right_offset = left.width + 2 * MARGIN, 0
    image = Image.new("RGB", (right_offset[0] + right.width, max(left.height, right.height)), "white")
    image.paste(left, (0, 0))
    image.paste(right, right_offset)
    canvas, step = ImageDraw.Draw(image, "RGBA"), max(1, len(query_points) // MATCH_LINE_COUNT)
    starts, ends = query_points * left.size, hit_points * right.size + right_offset
    for start, end in zip(starts[::step].tolist(), ends[::step].tolist()):
        canvas.line([*start, *end], (*MATCH_COLOR, 170), 1)
        for point in start, end:
            canvas.circle(point, 2.5, MATCH_COLOR, "black")
    return image
