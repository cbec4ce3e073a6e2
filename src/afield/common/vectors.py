"""Vector operations in NumPy. None builds an N × N matrix."""

from collections.abc import Iterator

import numpy as np

MAX_BLOCK_SCORES = 2**24  # 64 MB of float32 scores at a time
CHUNK_ROWS = 8192
TIE_SCALE = 10**6  # scores that agree to six decimals are ties, which the lower id wins

type Ranking = tuple[np.ndarray, np.ndarray]  # ids and scores, in descending order of score


def l2_normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def iterate_score_blocks(queries: np.ndarray, base: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield row blocks of `queries @ base.T`, each with the index of its first row."""
    row_count = max(1, MAX_BLOCK_SCORES // max(1, len(base)))
    for start in range(0, len(queries), row_count):
        yield start, queries[start : start + row_count] @ base.T


def find_nearest(queries: np.ndarray, base: np.ndarray, k: int, skip_self: bool = False) -> Ranking:
    """Return the indices into `base` and the inner products of each query's `k` nearest rows, both (queries, k)."""
    k = min(k, len(base) - skip_self)
    indices, scores = np.zeros((len(queries), k), np.int64), np.zeros((len(queries), k), np.float32)
    for start, block in iterate_score_blocks(queries, base) if k else ():
        if skip_self:
            np.fill_diagonal(block[:, start:], -np.inf)
        # The k-th largest of the group maxima is a lower bound on the k-th score, which leaves few candidates to sort.
        group_count = min(len(base), 8 * k)
        column_count = len(base) // group_count * group_count
        maxima = block[:, :column_count].reshape(len(block), -1, group_count).max(1)
        bounds = np.partition(maxima, group_count - k, axis=1)[:, group_count - k] - 1 / TIE_SCALE
        for row, (row_scores, bound) in enumerate(zip(block, bounds), start):
            candidates = np.flatnonzero(row_scores >= bound)
            indices[row], scores[row] = select_top_k(candidates, row_scores[candidates], k)
    return indices, scores


def select_top_k(ids: np.ndarray, scores: np.ndarray, k: int) -> Ranking:
    """Return the `k` highest scores along the last axis. One integer key sorts faster than `lexsort` on two."""
    order = np.argsort(ids - (np.round(scores * TIE_SCALE).astype(np.int64) << 32))[..., :k]
    return np.take_along_axis(ids, order, -1), np.take_along_axis(scores, order, -1)


def compute_scatter_matrix(vectors: np.ndarray, centre: np.ndarray | float) -> np.ndarray:
    """Return the mean outer product of `vectors - centre`, in float64."""
    starts = range(0, len(vectors), CHUNK_ROWS)
    chunks = (vectors[start : start + CHUNK_ROWS].astype(np.float64) - centre for start in starts)
    return sum((chunk.T @ chunk for chunk in chunks), np.zeros(1)) / len(vectors)


def compute_inverse_sqrt(matrix: np.ndarray, shrinkage: float) -> np.ndarray:
    """Return P with P (matrix + λI) Pᵀ = I, where λ is from `compute_ridge`, by descending eigenvalue."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return (eigenvectors / np.sqrt(eigenvalues.clip(0) + compute_ridge(matrix, shrinkage))).T[::-1].copy()


def compute_ridge(matrix: np.ndarray, shrinkage: float) -> float:
    """Return `shrinkage` × the mean eigenvalue of `matrix`, and at least enough to make it positive definite."""
    return max(shrinkage, 1e-6) * float(matrix.diagonal().mean()) + 1e-12
