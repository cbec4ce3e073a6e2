"""Local evidence that two images show the same thing: RootSIFT under a homography, and matched patch features."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from PIL import Image

from afield.common.arrays import deserialize_arrays, serialize_arrays
from afield.common.vectors import l2_normalize

IMAGE_SIDE = 512  # the long side at which keypoints are detected
MAX_KEYPOINT_COUNT = 700
MAX_DISTANCE_RATIO = 0.85  # Lowe's ratio test
MAX_REPROJECTION_ERROR = 0.012  # in fractions of the long side
MIN_CORRESPONDENCE_COUNT = 6  # any four fit a homography
MIN_DISPLACEMENT = 0.02  # in fractions of a side
MAX_AREA_RATIO = 50  # a homography beyond it has collapsed
MARGIN = 0.06  # of each side, where frames and date stamps are
# A patch match is kept if MIN_PATCH_SUPPORT matches within PATCH_RADIUS have nearly its displacement. In patches.
PATCH_RADIUS = 6.0
MAX_DISPLACEMENT_DIFFERENCE = 2.3
MIN_PATCH_SUPPORT = 10
THUMBNAIL_SIDE = 96  # coarse enough that an imperfect alignment does not count as a difference in colour
HULL_SCALE = 1.4  # keypoints match only where two images agree, so the comparison extends beyond them


@dataclass(frozen=True)
class Keypoints:
    size: np.ndarray  # width and height, with the long side as 1
    positions: np.ndarray  # (N, 2), in the same unit
    descriptors: np.ndarray  # (N, 128), uint8 SIFT

    @classmethod
    def detect(cls, image: Image.Image) -> Self:
        detector = cv2.SIFT_create(MAX_KEYPOINT_COUNT, contrastThreshold=0.02)
        points, descriptors = detector.detectAndCompute(np.asarray(image.convert("L")), None)
        positions = np.array([point.pt for point in points], np.float32).reshape(-1, 2)
        descriptors = np.zeros((0, 128)) if descriptors is None else descriptors
        long_side = max(image.size)
        return cls(np.array(image.size, np.float32) / long_side, positions / long_side, descriptors.astype(np.uint8))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = deserialize_arrays(content)
        return cls(arrays["size"], arrays["places"], arrays["descriptors"])

    def to_bytes(self) -> bytes:
        return serialize_arrays({"size": self.size, "places": self.positions, "descriptors": self.descriptors})

    def compute_root_sift(self) -> np.ndarray:
        values = self.descriptors.astype(np.float32)
        return np.sqrt(values / np.maximum(values.sum(1, keepdims=True), 1))


@dataclass(frozen=True)
class Matches:
    """Corresponding points in two arrays (N, 2), in fractions of each image's width and height."""

    first: np.ndarray
    second: np.ndarray

    def __len__(self) -> int:
        return len(self.first)

    def compute_coverage(self) -> float:
        """Return the smaller of the two fractions of an image that the points' hull covers, ignoring `MARGIN`."""
        is_inner = (np.abs(np.hstack([self.first, self.second]) - 0.5) < 0.5 - MARGIN).all(1)
        if is_inner.sum() < 3:
            return 0.0
        hulls = (cv2.convexHull(points[is_inner].astype(np.float32)) for points in (self.first, self.second))
        return min(map(cv2.contourArea, hulls))

    def compute_scale_ratio(self) -> float:
        """Return the smaller spread of the points over the larger one, which is 1 at equal scales."""
        spreads = [float(_compute_distances(points).sum()) for points in (self.first, self.second)]
        return min(spreads) / max(spreads) if max(spreads) else 1.0


NO_MATCHES = Matches(np.zeros((0, 2)), np.zeros((0, 2)))


def match_keypoints(first: Keypoints, second: Keypoints, moving_only: bool = False) -> Matches:
    """Return the inliers of a plausible homography.

    `moving_only` drops points at the same position in both images, as in copies, frames, watermarks and date stamps.
    """
    if min(len(first.positions), len(second.positions)) < MIN_CORRESPONDENCE_COUNT:
        return NO_MATCHES
    scores = first.compute_root_sift() @ second.compute_root_sift().T
    rows, nearest = np.arange(len(scores)), scores.argmax(1)
    best_scores = scores[rows, nearest]
    is_mutual = scores.max(0)[nearest] == best_scores
    scores[rows, nearest] = -1
    is_distinct = is_mutual & (1 - best_scores < MAX_DISTANCE_RATIO**2 * (1 - scores.max(1)))
    source, target = first.positions[is_distinct], second.positions[nearest[is_distinct]]
    if moving_only:
        has_moved = np.abs(source / first.size - target / second.size).max(1) > MIN_DISPLACEMENT
        source, target = source[has_moved], target[has_moved]
    if len(source) < MIN_CORRESPONDENCE_COUNT:
        return NO_MATCHES
    homography, inlier_mask = cv2.findHomography(
        source * IMAGE_SIDE, target * IMAGE_SIDE, cv2.USAC_MAGSAC, MAX_REPROJECTION_ERROR * IMAGE_SIDE, maxIters=500
    )
    # A negative determinant is a reflection.
    if homography is None or not 1 / MAX_AREA_RATIO < np.linalg.det(homography[:2, :2]) < MAX_AREA_RATIO:
        return NO_MATCHES
    is_inlier = inlier_mask[:, 0].astype(bool)
    return Matches(source[is_inlier] / first.size, target[is_inlier] / second.size)


def measure_colour_difference(first: np.ndarray, second: np.ndarray, inliers: Matches) -> float:
    """Return the 90th percentile of the chroma difference around `inliers`, in units of the contrast there.

    Each image is normalized by its own mean colour and contrast, which cancels exposure and white balance.

    Args:
        first: RGB pixels (THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3).
        second: Likewise.
        inliers: The inliers of a homography between them.
    """
    homography, _ = cv2.findHomography(inliers.second * THUMBNAIL_SIDE, inliers.first * THUMBNAIL_SIDE)
    if homography is None:
        return math.inf
    first, second = (cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), 1) for pixels in (first, second))
    warped = cv2.warpPerspective(np.dstack([second, np.ones_like(second[..., 0])]), homography, first.shape[:2])
    centre, mask = inliers.first.mean(0), np.zeros(first.shape[:2], np.uint8)
    corners = (centre + HULL_SCALE * (inliers.first - centre)) * THUMBNAIL_SIDE
    cv2.fillConvexPoly(mask, cv2.convexHull(corners.astype(np.int32)), 1)
    if not (is_compared := (mask > 0) & (warped[..., 3] > 0.99)).any():
        return math.inf
    first_colours, second_colours = (
        (colours - colours.mean(0)) / max(1.0, colours.std(0).mean())
        for colours in (first[is_compared], warped[is_compared, :3])
    )
    difference = first_colours - second_colours
    return float(np.percentile(np.linalg.norm(difference - difference.mean(1, keepdims=True), axis=1), 90))


def match_patches(first: np.ndarray, second: np.ndarray) -> Matches:
    """Return the mutual nearest patches of two maps (h, w, C) whose displacement agrees with their neighbours'."""
    first_rows, second_rows = (
        l2_normalize(features.reshape(-1, features.shape[-1]).astype(np.float32)) for features in (first, second)
    )
    scores = first_rows @ second_rows.T
    nearest = scores.argmax(1)
    rows = np.flatnonzero(scores.argmax(0)[nearest] == np.arange(len(scores)))
    source = np.column_stack(np.divmod(rows, first.shape[1])[::-1]).astype(np.float32)
    target = np.column_stack(np.divmod(nearest[rows], second.shape[1])[::-1]).astype(np.float32)
    is_near = _compute_distances(source) <= PATCH_RADIUS
    support = (is_near & (_compute_distances(target - source) <= MAX_DISPLACEMENT_DIFFERENCE)).sum(1)
    is_supported = support >= MIN_PATCH_SUPPORT
    return Matches(
        (source[is_supported] + 0.5) / first.shape[1::-1], (target[is_supported] + 0.5) / second.shape[1::-1]
    )


def _compute_distances(points: np.ndarray) -> np.ndarray:
    return np.hypot(*(coordinates[:, None] - coordinates for coordinates in points.T))
