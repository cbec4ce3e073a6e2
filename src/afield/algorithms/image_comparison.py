"""Pixel-level test of whether two images are copies: resized, recompressed, cropped, padded or made greyscale.

The images are aligned by a scale and a translation, and then no location of their overlap may differ. A global
correlation would accept two invoices with one template, or one product in two colours.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import cv2
import numpy as np
from PIL import Image

from afield.common.vectors import l2_normalize

# Tolerances are in 8-bit levels. Each is above what JPEG at quality 30 changes, after the blur that precedes it.
BORDER_TOLERANCE = 16
LUMA_TOLERANCE = 20  # one changed digit in an 18-pixel font measures 40 or more
CHROMA_TOLERANCE = 16
GREYSCALE_TOLERANCE = 4
LUMA_BLUR, CHROMA_BLUR = 1.0, 3.0  # sigma in pixels; JPEG stores chroma at a lower resolution
EDGE_TOLERANCE = 0.2  # fraction of the local contrast: resampling filters differ most at edges
MIN_RETAINED_AREA = 0.6  # a crop that retains less is another image
MIN_CROPPED_WIDTH = 0.01  # fraction of a side; a narrower strip is within the error of the alignment
MIN_CORRELATION = 0.8  # after alignment; a lower value ends the comparison
ALIGNMENT_SIDES = 24, 64, 256  # a side of 24 converges from an offset of a tenth of the image
SKETCH_SIDE = 8
# ITU-R BT.601, BT.709 and the channel mean: the usual conversions to greyscale.
LUMA_WEIGHTS = np.array([[0.299, 0.587, 0.114], [0.2126, 0.7152, 0.0722], [1 / 3, 1 / 3, 1 / 3]], np.float32)
WHOLE_IMAGE = np.array([0.0, 0.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class ComparableImage:
    """RGB pixels (height, width, 3), and properties of them. Boxes are x1, y1, x2, y2 in fractions of the sides."""

    pixels: np.ndarray

    @cached_property
    def luma(self) -> np.ndarray:
        return cv2.cvtColor(self.pixels, cv2.COLOR_RGB2GRAY)

    @cached_property
    def is_greyscale(self) -> bool:
        return bool(cv2.absdiff(self.pixels, cv2.cvtColor(self.luma, cv2.COLOR_GRAY2RGB)).max() <= GREYSCALE_TOLERANCE)

    @cached_property
    def content_box(self) -> np.ndarray:
        """The box inside a border of one colour; the whole image if it has no border, or only one colour."""
        is_content = np.abs(self.luma.astype(np.int16) - self.luma[0, 0]) > BORDER_TOLERANCE
        x, y, width, height = cv2.boundingRect(is_content.view(np.uint8))
        return np.array([x, y, x + width, y + height]) / (self.luma.shape[::-1] * 2) if width else WHOLE_IMAGE

    def compute_sketches(self) -> np.ndarray:
        """Return two coarse unit vectors, with and without the border, whose products are correlations."""
        size = SKETCH_SIDE, SKETCH_SIDE
        sketches = np.stack([_resample_box(self.luma, box, size).ravel() for box in (WHOLE_IMAGE, self.content_box)])
        return l2_normalize(sketches - sketches.mean(1, keepdims=True))


def is_copy(first: ComparableImage, second: ComparableImage, tolerance_factor: float = 1.0) -> bool:
    """Return whether one image is a copy of the other. `tolerance_factor` scales the tolerated differences."""
    if _has_same_content(first, second, WHOLE_IMAGE, tolerance_factor):  # most copies need no alignment
        return True
    # A border can be a part of the content, or padding around it.
    frames = product((first.content_box, WHOLE_IMAGE), (second.content_box, WHOLE_IMAGE))
    initial_boxes = np.unique([_transform_box(_invert_box(source), target) for source, target in frames], axis=0)
    aligned_boxes = (_align_images(first, second, box) for box in initial_boxes)
    return any(box is not None and _has_same_content(first, second, box, tolerance_factor) for box in aligned_boxes)


def compute_box_area(box: np.ndarray) -> float:
    return float((box[2:] - box[:2]).clip(0).prod())


def _transform_box(box: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Convert `box` from fractions of `frame` to the coordinates that `frame` is given in."""
    return (frame[:2] + box.reshape(2, 2) * (frame[2:] - frame[:2])).ravel()


def _invert_box(box: np.ndarray) -> np.ndarray:
    """Return the whole image in fractions of `box`."""
    return ((WHOLE_IMAGE.reshape(2, 2) - box[:2]) / (box[2:] - box[:2])).ravel()


def _align_images(first: ComparableImage, second: ComparableImage, box: np.ndarray) -> np.ndarray | None:
    """Refine the `box` that `first` occupies in `second`, from coarse to fine. Return None if they do not correlate."""
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4
    for side in ALIGNMENT_SIDES:
        first_part, second_part = _extract_overlap(first.luma, second.luma, box, (side, side))
        margin = side // 12  # the edge of a border would outweigh the content
        warp = np.array([[1, 0, margin], [0, 1, margin]], np.float32)
        template = first_part[margin:-margin, margin:-margin]
        try:
            correlation, warp = cv2.findTransformECC(template, second_part, warp, cv2.MOTION_AFFINE, criteria, None, 3)
        except cv2.error:  # raised for uncorrelated images
            return None
        centre = (warp @ [(len(template) - 1) / 2, (len(template) - 1) / 2, 1] + 0.5) / side
        correction = np.concatenate([centre - warp.diagonal() / 2, centre + warp.diagonal() / 2])  # drops any rotation
        if correlation < MIN_CORRELATION or compute_box_area(correction.clip(0, 1)) < MIN_RETAINED_AREA:
            return None
        box = _transform_box(_invert_box(_invert_box(box).clip(0, 1)), _transform_box(correction, box.clip(0, 1)))
        if side >= max(first.luma.shape):
            break
    return box


def _extract_overlap(
    first: np.ndarray, second: np.ndarray, box: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Resample the common part of two images to `size`, where `first` occupies `box` of `second`."""
    return _resample_box(first, _invert_box(box).clip(0, 1), size), _resample_box(second, box.clip(0, 1), size)


def _resample_box(pixels: np.ndarray, box: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    x1, y1, x2, y2 = box * (pixels.shape[1::-1] * 2)
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC, (x1, y1, x2, y2)), np.float32)


def _has_same_content(
    first: ComparableImage, second: ComparableImage, box: np.ndarray, tolerance_factor: float
) -> bool:
    cropped_widths, retained_areas, sizes = [], [], []
    for image, overlap in (first, _invert_box(box).clip(0, 1)), (second, box.clip(0, 1)):
        content = image.content_box
        retained = np.concatenate([np.maximum(content[:2], overlap[:2]), np.minimum(content[2:], overlap[2:])])
        cropped_widths.append(np.abs(retained - content).max() - 1 / min(image.luma.shape))
        retained_areas.append(compute_box_area(retained) / compute_box_area(content))
        sizes.append((overlap[2:] - overlap[:2]) * image.luma.shape[::-1])
    # If each image has content that the other lacks, the camera moved between two exposures.
    if min(cropped_widths) > MIN_CROPPED_WIDTH or min(retained_areas) < MIN_RETAINED_AREA:
        return False
    width, height = np.minimum(*sizes).round().clip(1).astype(int).tolist()
    first_part, second_part = _extract_overlap(first.pixels, second.pixels, box, (width, height))
    if first.is_greyscale != second.is_greyscale:
        differences = (_measure_difference(first_part @ row, second_part @ row, LUMA_BLUR) for row in LUMA_WEIGHTS)
        return min(differences) <= tolerance_factor * LUMA_TOLERANCE
    first_luma, second_luma = first_part @ LUMA_WEIGHTS[0], second_part @ LUMA_WEIGHTS[0]
    if _measure_difference(first_luma, second_luma, LUMA_BLUR) > tolerance_factor * LUMA_TOLERANCE:
        return False
    first_chroma, second_chroma = first_part - first_luma[..., None], second_part - second_luma[..., None]
    return _measure_difference(first_chroma, second_chroma, CHROMA_BLUR) <= tolerance_factor * CHROMA_TOLERANCE


def _measure_difference(first: np.ndarray, second: np.ndarray, blur_sigma: float) -> float:
    """Return the largest local difference that the local contrast does not explain."""
    first, second = (cv2.GaussianBlur(values, (0, 0), blur_sigma) for values in (first, second))
    contrast = cv2.morphologyEx((first + second) / 2, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    excess = np.abs(first - second) - EDGE_TOLERANCE * contrast
    margin = min(round(2 * blur_sigma), (min(first.shape[:2]) - 1) // 2)  # the outermost pixels blend with a border
    return float(excess[margin : len(excess) - margin, margin : excess.shape[1] - margin].max())
