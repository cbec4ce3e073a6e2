import numpy as np
import pytest

from afield import AfieldError, nn

ANGLES = np.radians([0, 1, 10, 11, 30, 90])
VECTORS, CLUSTERS = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]), np.array([0, 0, 7, 7, 3, 5])


def test_each_negative_is_the_nearest_row_of_another_cluster():
    assert nn.hard_negatives(VECTORS, CLUSTERS, 2)[0].tolist() == [2, 4]


@pytest.mark.parametrize("count", [3, 4, 50])
def test_a_count_above_the_number_of_other_clusters_gives_only_true_negatives(count):
    negatives = nn.hard_negatives(VECTORS, CLUSTERS, count)
    assert negatives.shape == (6, 3)
    assert (CLUSTERS[negatives] != CLUSTERS[:, None]).all()


def test_a_single_cluster_has_no_negatives():
    assert nn.hard_negatives(VECTORS, np.zeros(6, int), 1).shape == (6, 0)


@pytest.mark.parametrize(("clusters", "count", "message"), [(CLUSTERS, -1, "at least 0"), (CLUSTERS[:4], 1, "6 rows")])
def test_invalid_arguments(clusters, count, message):
    with pytest.raises(AfieldError, match=message):
        nn.hard_negatives(VECTORS, clusters, count)
