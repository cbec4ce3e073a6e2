"""Mining pairs of images that show the same object, by local features and without labels."""

from collections import deque
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from afield.algorithms.local_features import Keypoints, match_keypoints
from afield.common.concurrency import limit_blas_threads, parallel_map
from afield.common.hashing import compute_cache_key
from afield.common.progress import track_progress
from afield.common.vectors import find_nearest, l2_normalize
from afield.retrieval.keypoints import KEYPOINT_SETTINGS, MIN_COVERAGE, MIN_INLIERS, KeypointCache
from afield.retrieval.tuning.collection import Collection
from afield.storage.feature_cache import FeatureCache

MAX_ANCHORS = 15_000  # images whose neighbours are verified; the neighbours come from all images
MAX_KEYPOINT_SETS_IN_MEMORY = 2000


@dataclass(frozen=True)
class Pairs:
    """Matching images.

    Attributes:
        rows: An array of (P, 2) indices into a collection.
        inlier_counts: The verified points of each pair, or 0 where the user gave it.
        clusters: The cluster of each row, where the source of the pairs defines them.
    """

    rows: np.ndarray
    inlier_counts: np.ndarray
    clusters: dict[int, int] | None = None

    def __len__(self) -> int:
        return len(self.rows)


def propose_pairs(features: np.ndarray, neighbour_count: int) -> np.ndarray:
    """Return the distinct pairs (P, 2) of each image with its nearest neighbours."""
    points = l2_normalize(l2_normalize(features) - l2_normalize(features).mean(0))
    neighbours = find_nearest(points[:MAX_ANCHORS], points, neighbour_count, skip_self=True)[0]
    pairs = np.column_stack([np.arange(len(neighbours)).repeat(neighbours.shape[1]), neighbours.ravel()])
    return np.unique(np.sort(pairs, axis=1), axis=0)


def mine_pairs(collection: Collection, neighbour_count: int) -> Pairs:
    """Verify each image's nearest neighbours. Every result is cached, so that an interrupted run resumes."""
    images, digests = collection.images.items, collection.digests
    candidates = propose_pairs(collection.features, neighbour_count)
    keypoint_cache, result_cache = KeypointCache(), FeatureCache(compute_cache_key("pairs", KEYPOINT_SETTINGS))

    @lru_cache(maxsize=MAX_KEYPOINT_SETS_IN_MEMORY)
    def load_keypoints(row: int) -> Keypoints:
        return keypoint_cache.load_keypoints(images[row], digests[row])

    def verify_pair(pair: np.ndarray) -> np.ndarray:
        """Return the inlier count and their coverage."""
        first, second = pair.tolist()
        if cached := result_cache.get(digests[first] + digests[second]):
            return np.frombuffer(cached, np.float32)
        matches = match_keypoints(load_keypoints(first), load_keypoints(second), moving_only=True)
        result = np.array([len(matches), matches.compute_coverage()], np.float32)
        result_cache.put(digests[first] + digests[second], result.tobytes())
        return result

    is_pending = [not result_cache.get(digests[first] + digests[second]) for first, second in candidates.tolist()]
    file_rows = [row for row in np.unique(candidates[is_pending]).tolist() if isinstance(images[row], str)]
    try:
        with limit_blas_threads():
            # Keypoints get a pass of their own, since computing them on demand would skew the estimated time.
            deque(
                track_progress(parallel_map(load_keypoints, file_rows), len(file_rows), "Finding keypoints"), maxlen=0
            )
            results = list(track_progress(parallel_map(verify_pair, candidates), len(candidates), "Verifying pairs"))
    finally:
        keypoint_cache.cache.flush()
        result_cache.flush()
    inlier_counts, coverages = np.reshape(results, (-1, 2)).T
    is_match = (inlier_counts >= MIN_INLIERS) & (coverages >= MIN_COVERAGE)
    return Pairs(candidates[is_match], inlier_counts[is_match].astype(int))
