import numpy as np

from afield.retrieval.tuning.clustering import cluster_pairs

CLIQUE = np.column_stack(np.triu_indices(5, 1))
JOINED_CLIQUES = np.vstack([CLIQUE, CLIQUE + 5, [[0, 5]]])


def test_one_mined_pair_does_not_join_two_objects():
    assert cluster_pairs(JOINED_CLIQUES, 11).tolist() == [0] * 5 + [1] * 5 + [-1]


def test_one_trusted_pair_joins_two_objects():
    assert cluster_pairs(JOINED_CLIQUES, 10, is_trusted=True).tolist() == [0] * 10
