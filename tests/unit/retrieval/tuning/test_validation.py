import numpy as np
import pytest

from afield.retrieval.tuning.validation import RetrievalValidator


def test_folds_partition_whole_groups():
    clusters = np.arange(48) // 3
    folds = RetrievalValidator.create_folds(clusters, clusters // 2, seed=0)
    assert (sum(fold.is_held_out for fold in folds) == 1).all()
    for fold in folds:
        assert np.unique_counts(clusters[fold.is_held_out] // 2).counts.tolist() == [6, 6]
        pairs = fold.select_training_pairs(np.column_stack([np.arange(48), np.roll(np.arange(48), 1)]))
        assert len(pairs) > 30 and not fold.is_held_out[pairs].any()


def test_hits_in_the_same_group_are_ignored():
    """The query 0 ranks its group's image 2, the negative 3 and its positive 1 in that order."""
    clusters, groups = np.array([0, 0, 1, 2]), np.array([0, 0, 0, 1])
    validator = RetrievalValidator(clusters, groups, groups == 0, np.array([0]))
    assert validator.compute_map(np.array([[1.0], [0.2], [0.9], [0.5]])) == pytest.approx(1 / 2)
    restricted = validator.restrict_to_held_out()
    assert restricted.compute_map(np.array([[1.0], [0.2], [0.9], [0.5]])) == 1


def test_image_folds_leave_a_pair_in_every_cluster():
    clusters = np.array([1, 0, -1, 1, 0, 1, -1, -1])
    folds = RetrievalValidator(clusters, clusters, clusters == 0, np.array([1])).create_image_folds()
    assert [fold.queries.tolist() for fold in folds] == [[0], [3], [5]]
