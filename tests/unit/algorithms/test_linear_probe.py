import numpy as np
import pytest
from sklearn.linear_model import Ridge

from afield.algorithms.linear_probe import Probe, solve_ridge
from afield.common.vectors import l2_normalize


@pytest.mark.parametrize("row_count", [12, 60], ids=["dual", "primal"])
def test_ridge_agrees_with_scikit_learn(row_count):
    points, labels = np.float32(np.random.default_rng(0).normal(size=(row_count, 20))), np.arange(row_count) % 4 % 3
    targets, row_weights = np.eye(3) - 1 / 3, row_count / 3 / np.bincount(labels)[labels]
    expected = Ridge(1, fit_intercept=False).fit(points, targets[labels], row_weights).coef_
    np.testing.assert_allclose(Probe.fit_ridge(points, labels).directions, l2_normalize(expected), atol=1e-3)
    expected = Ridge(0.5, fit_intercept=False).fit(points, targets[labels]).coef_
    np.testing.assert_allclose(solve_ridge(points, targets[labels], 0.5).T, expected, atol=1e-3)
