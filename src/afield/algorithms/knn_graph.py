"""Sparse averages of points: over each class, and along a k-nearest-neighbour graph."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array, eye_array

from afield.common.vectors import find_nearest

KERNEL_WIDTH = 0.15  # an edge whose cosine is this far below the mean nearest-neighbour cosine has the weight 1/e
ONE_WAY_WEIGHT = 0.15  # mutual neighbours, which share a class far more often, get 1 more
PROPAGATION_STEPS = 4
MIN_SEED_WEIGHT = 1e-4  # of the largest in its column. Dropping the rest keeps the products sparse


@dataclass(frozen=True)
class KnnGraph:
    """A directed graph from each unit vector to its nearest ones.

    Attributes:
        weights: The edge weights (N, N).
        mutual: The pairs of rows (pairs, 2) that are each among the other's neighbours.
    """

    weights: csr_array
    mutual: np.ndarray

    @classmethod
    def build(cls, points: np.ndarray, neighbour_count: int) -> Self:
        """With a `neighbour_count` of 0, the graph has no edges."""
        neighbours, cosines = find_nearest(points, points, neighbour_count, skip_self=True)
        is_mutual = (neighbours[neighbours] == np.arange(len(points))[:, None, None]).any(2)
        kernel = np.exp((cosines - cosines.max(1, initial=-1).mean()) / KERNEL_WIDTH).clip(max=1)
        values = (kernel * (is_mutual + ONE_WAY_WEIGHT)).astype(np.float32)
        row_starts = np.arange(len(points) + 1) * neighbours.shape[1]
        weights = csr_array((values.ravel(), neighbours.ravel(), row_starts), shape=(len(points),) * 2)
        return cls(weights, np.column_stack([np.nonzero(is_mutual)[0], neighbours[is_mutual]]))

    def smooth_values(self, values: np.ndarray) -> np.ndarray:
        """Return each row of `values` as a weighted mean of itself and its neighbours' rows."""
        return _propagate_values(self.weights, values)

    def compute_connectivity(self, seed_weights: np.ndarray) -> np.ndarray:
        """Return the overlap of random walks from each row with those from each column of `seed_weights`, up to 1."""
        identity = eye_array(len(seed_weights), dtype=np.float32, format="csr")
        walks = _propagate_values(self.weights + self.weights.T, identity).sqrt().tocsr()
        seeds = csr_array(np.where(seed_weights > MIN_SEED_WEIGHT * seed_weights.max(0), seed_weights, 0))
        overlaps = (walks @ (walks.T @ seeds)).toarray()  # each row of `walks` has unit length
        return overlaps / overlaps.max(0)


def compute_class_means(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mean of the rows of each class index in `labels`."""
    sizes = np.bincount(labels)
    return csr_array(((1 / sizes[labels]).astype(np.float32), (labels, np.arange(len(labels))))) @ points


def _propagate_values[T: (np.ndarray, csr_array)](weights: csr_array, values: T) -> T:
    """In each step, a row's initial value counts as much as one mutual neighbour."""
    inverse_degrees, result = 1 / (weights.sum(1)[:, None] + 1), values
    for _ in range(PROPAGATION_STEPS):
        result = (weights @ result + values) * inverse_degrees
    return result
