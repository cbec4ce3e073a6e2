"""The patch memory of a one-class model, and the encoder that scores images against it."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from afield.common.arrays import Arrays, serialize_arrays
from afield.common.concurrency import parallel_map
from afield.common.hashing import compute_cache_key, compute_checksum
from afield.common.vectors import l2_normalize
from afield.data.decoding import Size
from afield.inference.backends.base import InputSpec, ModuleSource, Runner
from afield.inference.backends.selection import create_runner
from afield.inference.encoder import CACHE_VERSION, BackboneEncoder, EncoderOutput

if TYPE_CHECKING:
    from torch import nn

ONE_CLASS_HEAD = "one_class"
SCORER_VERSION = 1  # increment when `PatchScorer` changes
FINE_CENTROID_COUNT, COARSE_CENTROID_COUNT = 1024, 96
MIN_PATCHES_PER_CENTROID = 4
MIN_CENTROID_COUNT = 3  # `PatchScorer` averages this many
KMEANS_ITERATIONS = 3  # more do not improve the detection
DISTANCE_SCALE = 8.0  # a distance 15% above the boundary scores 0.75, and twice the boundary does not saturate


class PatchFeatures(NamedTuple):
    """The backbone's output for one image."""

    pooled: np.ndarray  # (D,)
    patches: np.ndarray  # (h, w, C)


@dataclass(frozen=True)
class PatchMemory:
    """Centroids of the unit patch features of normal images. Its size does not depend on their number.

    Attributes:
        fine_centroids: An array of (at most `FINE_CENTROID_COUNT`, C).
        coarse_centroids: An array of (at most `COARSE_CENTROID_COUNT`, C).
        grid_shape: The rows and columns of an image's patches.
    """

    fine_centroids: np.ndarray
    coarse_centroids: np.ndarray
    grid_shape: tuple[int, int]

    @classmethod
    def fit(cls, images: Sequence[PatchFeatures], seed: int) -> Self:
        """Cluster the patches of `images`."""
        row_count, column_count, channel_count = images[0].patches.shape
        patches = np.vstack([l2_normalize(image.patches.reshape(-1, channel_count)) for image in images])
        fine, coarse = (_fit_centroids(patches, count, seed) for count in (FINE_CENTROID_COUNT, COARSE_CENTROID_COUNT))
        return cls(fine, coarse, (row_count, column_count))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Read the memory from the arrays of a head."""
        row_count, column_count = arrays["grid_shape"].tolist()
        return cls(arrays["fine_centroids"], arrays["coarse_centroids"], (row_count, column_count))

    def to_arrays(self) -> Arrays:
        """Return the arrays that a head stores."""
        centroids = {"fine_centroids": self.fine_centroids, "coarse_centroids": self.coarse_centroids}
        return centroids | {"grid_shape": np.array(self.grid_shape)}

    def score_images(self, images: Sequence[PatchFeatures]) -> np.ndarray:
        """Return the output of `PatchScorer`, with a row for each image."""
        centroids = self.fine_centroids, self.coarse_centroids
        run_scorer = _load_scorer(len(images[0].pooled), self._patch_count, self.fine_centroids.shape[1])
        inputs = [(pooled[None], patches.reshape(1, self._patch_count, -1)) for pooled, patches in images]
        return np.vstack(list(parallel_map(lambda image: run_scorer(*image, *centroids)[0], inputs)))

    def split_features(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the descriptors, image distances and distance maps (B, h, w) in the result of `score_images`."""
        descriptors, distances, maps = np.split(features, [-self._patch_count - 1, -self._patch_count], axis=1)
        return descriptors, distances[:, 0], maps.reshape(-1, *self.grid_shape)

    @property
    def _patch_count(self) -> int:
        return self.grid_shape[0] * self.grid_shape[1]


class RawPatchEncoder:
    """An `ImageEncoder` whose features are a backbone's pooled features followed by its flattened patch features."""

    def __init__(self, backbone: BackboneEncoder) -> None:
        self.backbone, self.device = backbone, backbone.device

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the backbone and this layout."""
        return compute_cache_key(self.backbone.fingerprint, "raw patches")

    def get_input_size(self, image_size: Size) -> Size:
        """Return the backbone's input size."""
        return self.backbone.get_input_size(image_size)

    def encode_images(self, pixels: np.ndarray, with_patches: bool = False) -> EncoderOutput:
        """Encode uint8 `pixels` (B, H, W, 3)."""
        images = self.extract_patch_features(pixels)
        return EncoderOutput(np.stack([np.concatenate([pooled, patches.ravel()]) for pooled, patches in images]))

    def extract_patch_features(self, pixels: np.ndarray) -> list[PatchFeatures]:
        """Return the backbone's output for each image of `pixels`."""
        pooled, patches, *_ = self.backbone.encode_images(pixels, with_patches=True)
        assert patches is not None
        return [PatchFeatures(*image) for image in zip(pooled, patches)]

    def split_features(self, features: np.ndarray) -> list[PatchFeatures]:
        """Return the rows of `features`, which `encode_images` computed, in their original shapes."""
        pooled, patches = np.split(features, [-math.prod(self.patch_shape)], axis=1)
        return [PatchFeatures(*image) for image in zip(pooled, patches.reshape(-1, *self.patch_shape))]

    @cached_property
    def patch_shape(self) -> tuple[int, ...]:
        """The shape (h, w, C) of an image's patch features."""
        return self.extract_patch_features(self.backbone.get_input_spec().example)[0].patches.shape


class PatchMemoryEncoder(RawPatchEncoder):
    """An `ImageEncoder` whose features are the scores of an image against a `PatchMemory`."""

    def __init__(self, backbone: BackboneEncoder, memory: PatchMemory) -> None:
        super().__init__(backbone)
        self.memory = memory

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the backbone and the memory."""
        memory_checksum = compute_checksum(serialize_arrays(self.memory.to_arrays()))
        return compute_cache_key(self.backbone.fingerprint, memory_checksum, SCORER_VERSION)

    def encode_images(self, pixels: np.ndarray, with_patches: bool = False) -> EncoderOutput:
        """Encode uint8 `pixels` (B, H, W, 3)."""
        return EncoderOutput(self.memory.score_images(self.extract_patch_features(pixels)))


def convert_to_unknown_scores(distances: np.ndarray, boundary: float) -> np.ndarray:
    """Return scores from 0 to 1 that are 0.5 at `boundary`, as the head computes them for the normal class."""
    return 1 / (1 + (boundary / distances) ** DISTANCE_SCALE)


def _fit_centroids(patches: np.ndarray, max_count: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    count = min(max_count, len(patches) // MIN_PATCHES_PER_CENTROID)
    if count < MIN_CENTROID_COUNT:
        return np.resize(patches, (max(len(patches), MIN_CENTROID_COUNT), patches.shape[1]))
    kmeans = KMeans(count, init="random", n_init=1, max_iter=KMEANS_ITERATIONS, tol=0, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # a uniform image has equal patches
        return kmeans.fit(patches).cluster_centers_


@cache
def _load_scorer(pooled_width: int, patch_count: int, channel_count: int) -> Runner:
    def build_scorer() -> nn.Module:
        from afield.nn.patch_scoring import PatchScorer

        return PatchScorer()

    shapes = (1, pooled_width), (1, patch_count, channel_count)
    input_specs = [InputSpec(np.ones(shape, np.float32)) for shape in shapes]
    input_specs += [InputSpec(np.ones((count, channel_count), np.float32), dynamic_axes=(0,)) for count in (9, 5)]
    cache_key = compute_cache_key("patch scorer", shapes, SCORER_VERSION, CACHE_VERSION)
    return create_runner(ModuleSource("The patch scorer", cache_key, build_scorer), input_specs, "cpu", "float32")
