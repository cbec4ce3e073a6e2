"""Heat maps of a one-class model, and their rendering."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

from afield.classification.patch_memory import PatchMemory, convert_to_unknown_scores
from afield.common import outputs
from afield.common.arrays import Arrays
from afield.common.concurrency import parallel_map
from afield.common.progress import track_progress
from afield.data import drawing
from afield.data.decoding import decode_image, limit_long_side
from afield.data.sources import ImageInput, UnlabelledImages
from afield.inference.embeddings import EmbeddingBatch

# At evenly spaced scores from 0 to 1. The overlay starts just below the default threshold, and is never opaque.
HEATMAP_COLORS = ["#ffe60000", "#ffe60000", "#ffe60000", "#ffe60073", "#ff800099", "#f01400a6", "#a0005abf"]
MAX_OVERLAY_SIDE = 1024
DIRECTORY_DESCRIPTION = "a directory of heat maps"


@dataclass(frozen=True)
class Heatmap:
    """Where one image departs from normal.

    Attributes:
        path: The image's path, or a placeholder such as "<image 3>".
        scores: An array of (rows, columns) that covers the whole upright image. Each patch has a score from 0 to 1,
            on the scale of `unknown_score`.
        image: The image as it was given.
    """

    path: str
    scores: np.ndarray
    image: ImageInput

    def draw(self, max_side: int = MAX_OVERLAY_SIDE) -> Image.Image:
        """Return the image with the scores overlaid in `HEATMAP_COLORS`, with a long side of at most `max_side`."""
        canvas = decode_image(self.image, limit_long_side(max_side))
        levels = Image.fromarray(255 * self.scores.astype(np.float32)).resize(canvas.size, Image.Resampling.BICUBIC)
        (indexed := levels.convert("L")).putpalette(_create_palette(), "RGBA")
        overlay = indexed.convert("RGBA")
        canvas.paste(overlay, mask=overlay)
        return canvas


@cache
def _create_palette() -> bytes:
    """Return the RGBA colour of each of 256 levels."""
    colors = np.array([ImageColor.getrgb(color) for color in HEATMAP_COLORS])
    stops = np.linspace(0, 255, len(colors))
    channels = [np.interp(np.arange(256), stops, channel) for channel in colors.T]
    return np.column_stack(channels).astype(np.uint8).tobytes()


def create_heatmaps(head_arrays: Arrays, images: UnlabelledImages, embeddings: EmbeddingBatch) -> list[Heatmap]:
    """Return the heat maps in the `embeddings` that a one-class model computed from `images`."""
    distance_maps = PatchMemory.from_arrays(head_arrays).split_features(embeddings.features)[2]
    score_maps = convert_to_unknown_scores(distance_maps, float(head_arrays["boundary"]))
    return [
        Heatmap(images.get_name(row), scores, images.items[row]) for row, scores in zip(embeddings.rows, score_maps)
    ]


def prepare_heatmap_directory(directory: outputs.PathLike) -> Path:
    """Create the directory, or raise `AfieldError` if it holds anything but heat maps."""
    return outputs.prepare_output_directory(directory, DIRECTORY_DESCRIPTION)


def save_heatmaps(heatmaps: Sequence[Heatmap], directory: Path) -> None:
    """Write a JPEG for each heat map, at the image's path below the common directory of all the images."""
    names = list_output_names([heatmap.image for heatmap in heatmaps])

    def save_heatmap(index: int) -> None:
        drawing.save_image(heatmaps[index].draw(), directory / names[index])

    list(track_progress(parallel_map(save_heatmap, range(len(names))), len(names), "Drawing"))


def list_output_names(images: Sequence[ImageInput]) -> list[Path]:
    """Return a distinct relative path for each image. A number tells `a.png` from `a.jpg`, and `A.jpg` from `a.jpg`."""
    # Without its anchor, so that files on different Windows drives have a common directory.
    files = {image: Path(*Path(os.path.abspath(image)).parts[1:]) for image in images if isinstance(image, str)}
    root = os.path.commonpath([file.parent for file in files.values()]) if files else ""
    names, used_keys = [], set[str]()
    for index, image in enumerate(images):
        original = files[image].relative_to(root) if isinstance(image, str) else Path(f"image-{index}")
        candidates = (original.with_name(f"{original.stem}-{number}.jpg") for number in itertools.count(2))
        name = original.with_suffix(".jpg")
        while str(name).casefold() in used_keys:
            name = next(candidates)
        used_keys.add(str(name).casefold())
        names.append(name)
    return names
