import importlib.util

import cv2
import numpy as np
import pytest

from afield.algorithms import local_features
from afield.algorithms.local_features import NO_MATCHES, Matches, match_patches


def test_patches_match_where_they_move_together():
    scene = np.random.default_rng(0).normal(size=(10, 14, 32))
    matches = match_patches(scene[:, :10], scene[:, 4:])
    assert 60 <= len(matches) <= 64
    assert np.median(matches.first - matches.second, axis=0) == pytest.approx([0.4, 0])
    assert len(match_patches(scene, np.random.default_rng(1).normal(size=scene.shape))) < 8


def test_scale_ratio_is_symmetric():
    points = np.array([[0.1, 0.1], [0.5, 0.1], [0.1, 0.4]])
    assert Matches(points, points + 0.3).compute_scale_ratio() == pytest.approx(1)
    assert (
        Matches(points, 2 * points).compute_scale_ratio()
        == Matches(2 * points, points).compute_scale_ratio()
        == pytest.approx(0.5)
    )
    assert NO_MATCHES.compute_scale_ratio() == 1


def test_import_leaves_the_thread_count_of_opencv(monkeypatch):
    monkeypatch.setattr(cv2, "setNumThreads", lambda _: pytest.fail("the thread count belongs to the application"))
    spec = importlib.util.find_spec(local_features.__name__)
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
