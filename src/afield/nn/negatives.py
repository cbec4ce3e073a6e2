"""Hard negative mining for the contrastive loss."""

import numpy as np

from afield.common.errors import AfieldError
from afield.common.vectors import iterate_score_blocks


def hard_negatives(vectors: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
    """Find for each row the nearest rows of other clusters, at most one from each cluster.

    Args:
        vectors: Unit descriptors (N, D).
        clusters: The cluster of each row (N,).
        count: The number of negatives for each row.

    Returns:
        Row indices, nearest first, of shape (N, min(`count`, number of clusters − 1)).

    Raises:
        AfieldError: `count` is negative, or `vectors` and `clusters` differ in length.
    """
    clusters = np.asarray(clusters)
    if count < 0:
        raise AfieldError(f"count must be at least 0, not {count}.")
    if len(vectors) != len(clusters):
        raise AfieldError(f"vectors has {len(vectors)} rows, but clusters has {len(clusters)}.")
    order = np.argsort(clusters, kind="stable")
    cluster_ids, starts = np.unique(clusters[order], return_index=True)
    count = min(count, max(0, len(cluster_ids) - 1))
    members, negatives = np.split(order, starts[1:]), np.zeros((len(vectors), count), np.int64)
    for first_row, scores in iterate_score_blocks(vectors, vectors) if count else ():
        cluster_scores = np.maximum.reduceat(scores[:, order], starts, axis=1)
        cluster_scores[clusters[first_row : first_row + len(scores), None] == cluster_ids] = -np.inf
        for offset, nearest_clusters in enumerate(np.argsort(-cluster_scores, axis=1)[:, :count]):
            candidates = (members[index] for index in nearest_clusters)
            negatives[first_row + offset] = [rows[scores[offset, rows].argmax()] for rows in candidates]
    return negatives
