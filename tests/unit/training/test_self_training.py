import numpy as np
import pytest

from afield.training.self_training import select_pseudo_labels


def test_the_most_confident_rows_of_each_class_are_selected():
    margins = np.array([9, 8, 7, 6, -5, -4], np.float32)
    labels, weights = select_pseudo_labels(np.column_stack([margins, np.zeros_like(margins)]), 0.5)
    assert labels.tolist() == [0, 0, 0, 0, 1, 1]
    assert weights == pytest.approx([0.5, 0.5, 0, 0, 0.5**0.5, 0])


def test_borderline_rows_move_to_a_class_that_is_never_predicted():
    margins = np.array([3] * 20 + [0.1] * 5, np.float32)
    labels, _ = select_pseudo_labels(np.column_stack([margins, np.zeros_like(margins)]), 0.5)
    assert labels.tolist() == [0] * 20 + [1] * 5
