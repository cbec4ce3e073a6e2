"""Selection of one frame of an animation."""

from contextlib import suppress

from PIL import Image, ImageStat

from afield.data.color import flatten_transparency

ANIMATED_FORMATS = frozenset({"GIF", "PNG", "WEBP", "AVIF"})
SUFFICIENT_CONTRAST = 48  # a standard deviation, in 8-bit levels, typical of a photograph
# Frames decode only in sequence, so the search is bounded.
MAX_FRAME_COUNT = 300
MAX_PIXEL_COUNT = 100_000_000


def is_animation(image: Image.Image) -> bool:
    """Return whether `image` is an animation at its first frame. A caller's own seek to a frame is respected."""
    with suppress(ValueError):  # a PIL image whose file is closed has no other frames to offer
        return image.format in ANIMATED_FORMATS and getattr(image, "is_animated", False) and image.tell() == 0
    return False


def select_frame(image: Image.Image) -> Image.Image:
    """Return a copy of the first frame, or of the frame of most contrast if the first has less than half of that."""
    first = best = image.copy()
    first_contrast = best_contrast = _measure_contrast(first)
    if first_contrast >= SUFFICIENT_CONTRAST:
        return first
    with suppress(EOFError, OSError, ValueError):  # the frames before the end, or before a truncation, are usable
        for index in range(1, min(MAX_FRAME_COUNT, MAX_PIXEL_COUNT // (image.width * image.height))):
            image.seek(index)
            if (contrast := _measure_contrast(image)) > best_contrast:
                best, best_contrast = image.copy(), contrast
    with suppress(ValueError):
        image.seek(0)
    return first if 2 * first_contrast >= best_contrast else best


def _measure_contrast(frame: Image.Image) -> float:
    sample = frame.resize((64, 64), Image.Resampling.NEAREST).convert("RGBA")
    if sample.getchannel("A").getbbox() is None:
        return 0
    return max(ImageStat.Stat(flatten_transparency(sample)).stddev)
