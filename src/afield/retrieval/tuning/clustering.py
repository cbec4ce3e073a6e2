"""From pairs to clusters of one object, and to the groups that validation holds out whole."""

import numpy as np

from afield.algorithms.knn_graph import KnnGraph
from afield.common.whitening import fit_learned_whitening
from afield.retrieval.tuning.mining import Pairs

NO_CLUSTER = -1
MIN_SPLIT_MODULARITY = 0.35  # above it, a component has distinct communities


def assign_clusters(pairs: Pairs, image_count: int, is_trusted: bool) -> tuple[Pairs, np.ndarray]:
    """Return the pairs within clusters, and each image's cluster. A pair across clusters is probably wrong."""
    if pairs.clusters:
        return pairs, np.array([pairs.clusters.get(row, NO_CLUSTER) for row in range(image_count)])
    clusters = cluster_pairs(pairs.rows, image_count, is_trusted)
    is_inside = clusters[pairs.rows[:, 0]] == clusters[pairs.rows[:, 1]]
    return Pairs(pairs.rows[is_inside], pairs.inlier_counts[is_inside]), clusters


def cluster_pairs(pairs: np.ndarray, image_count: int, is_trusted: bool = False) -> np.ndarray:
    """Return each image's cluster, or `NO_CLUSTER`. Unless `is_trusted`, one pair does not join two communities."""
    import networkx as nx

    graph, first_rows = nx.Graph(pairs.tolist()), np.full(image_count, NO_CLUSTER)
    for component in nx.connected_components(graph):
        subgraph = graph.subgraph(sorted(component)).copy()
        communities = nx.community.louvain_communities(subgraph, seed=0)
        is_split = not is_trusted and nx.community.modularity(subgraph, communities) > MIN_SPLIT_MODULARITY
        for members in communities if is_split else [component]:
            first_rows[list(members)] = min(members)
    return np.unique(first_rows, return_inverse=True)[1] - (first_rows == NO_CLUSTER).any()


def expand_pairs(verified: np.ndarray, clusters: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `verified` with probable pairs added, and the groups into which those join the clusters.

    Local features cannot match two different apples. But after whitening with the verified pairs, mutual neighbours
    nearly always show the same kind of object, up to a rank that grows with the clusters' size.
    """
    sizes = np.bincount(clusters[clusters != NO_CLUSTER])
    mean_partner_count = (sizes**2).sum() / sizes.sum() - 1
    neighbour_count = min(int(np.clip(3 * mean_partner_count, 2, 20)), 1 + len(features) // 30)
    descriptors = fit_learned_whitening(features, verified, rotate=False).transform_features(features)
    mutual = KnnGraph.build(descriptors, neighbour_count).mutual
    probable = np.unique(np.vstack([verified, np.sort(mutual, axis=1)]), axis=0)
    groups = cluster_pairs(probable, len(features))
    for cluster in range(len(sizes)):
        groups[clusters == cluster] = np.bincount(groups[clusters == cluster]).argmax()
    return probable, add_singleton_groups(groups)


def add_singleton_groups(groups: np.ndarray) -> np.ndarray:
    """Give each image without a group one of its own."""
    return np.where(groups == NO_CLUSTER, groups.max() + 1 + np.arange(len(groups)), groups)
