import numpy as np
import pytest

from afield import nn
from afield.common.vectors import l2_normalize
from afield.common.whitening import fit_learned_whitening


def test_learned_whitening_makes_the_differences_of_pairs_white():
    points = l2_normalize(np.random.default_rng(0).normal(size=(400, 5)) * [9, 3, 1, 1, 1])
    pairs = np.arange(400).reshape(-1, 2)
    projected = points @ nn.learned_whitening(points, pairs, shrinkage=0).projection.numpy().T
    differences = projected[::2] - projected[1::2]
    np.testing.assert_allclose(differences.T @ differences / 200, np.eye(5), atol=1e-3)
    assert (np.diff(projected.var(0)) < 0).all()
    np.testing.assert_allclose(
        np.cov(nn.pca_whitening(points, 0).projection.numpy() @ points.T, bias=True), np.eye(5), atol=1e-3
    )


def test_whitening_from_twenty_pairs_in_768_dimensions():
    points = np.random.default_rng(0).random((40, 768)).astype(np.float16)
    points[:, 3] = 0
    for whitening in (
        nn.learned_whitening(points, np.arange(40).reshape(-1, 2), dimensions=64),
        nn.pca_whitening(points, dimensions=64),
    ):
        assert np.linalg.norm(whitening.transform_array(points), axis=1) == pytest.approx(np.ones(40), abs=1e-4)
        assert whitening.transform_array(points).shape == (40, 64)


def test_rotation_changes_no_similarity():
    points, pairs = np.random.default_rng(0).normal(size=(40, 8)), np.arange(40).reshape(-1, 2)
    rotated = nn.learned_whitening(points, pairs).transform_array(points)
    unrotated = fit_learned_whitening(points, pairs, rotate=False).transform_features(points)
    assert unrotated @ unrotated.T == pytest.approx(rotated @ rotated.T, abs=1e-5)
