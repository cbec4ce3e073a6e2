import numpy as np

from afield.algorithms.adaptation import balance_scores


def test_balancing_moves_the_doubtful_rows_of_an_over_predicted_class():
    scores = np.float32([[0.5, 0]] * 10 + [[0.01, 0]] * 8 + [[0, 0.5]] * 2)
    assert balance_scores(scores, np.ones(20), 0.6).argmax(1).tolist() == [0] * 10 + [1] * 10
    np.testing.assert_array_equal(balance_scores(scores, np.ones(20), 0), scores)
