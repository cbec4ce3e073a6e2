import numpy as np
import pytest

from afield.classification.sample_selection import select_representatives
from afield.common.vectors import l2_normalize

CLUSTER_SIZES = [5, 30, 12]
CLUSTERS = np.arange(3).repeat(CLUSTER_SIZES)
POINTS = l2_normalize(np.eye(16)[CLUSTERS] + 0.02 * np.random.default_rng(0).normal(size=(len(CLUSTERS), 16)))


def test_clusters_are_selected_by_descending_size():
    selected, sizes = select_representatives(POINTS, POINTS[:0], 3)
    assert CLUSTERS[selected].tolist() == [1, 2, 0]
    assert sizes.tolist() == [30, 12, 5]


def test_a_cluster_with_a_label_is_selected_last():
    selected, _ = select_representatives(POINTS, np.eye(16)[[1]], 2)
    assert CLUSTERS[selected].tolist() == [2, 0]


@pytest.mark.parametrize("count", [47, 100])
def test_no_row_is_selected_twice(count):
    assert sorted(select_representatives(POINTS, POINTS[:0], count)[0]) == list(range(47))
