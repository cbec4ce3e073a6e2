"""Reduced images for the reports and the web page."""

from PIL import Image

from afield.classification.classifier import Classifier
from afield.data.decoding import Size, decode_image, limit_long_side, read_upright_size
from afield.data.sources import ImageInput


def decode_preview(image: ImageInput, max_side: int, model: Classifier | None = None) -> tuple[Image.Image, Size]:
    """Return `image` with a long side of at most `max_side`, and its full upright size.

    If `model` has heat maps, the image's heat map is drawn on it.
    """
    if model and model.has_heatmaps:
        return model.draw_heatmap(image, max_side), read_upright_size(image)
    return decode_image(image, limit_long_side(max_side)), read_upright_size(image)
