import numpy as np
import pytest

from afield.common.whitening import WhiteningArrays
from afield.config.tune import TuneSettings
from afield.retrieval.tuning.stages import Stage, StageSelector, emphasize_instances
from afield.retrieval.tuning.validation import RetrievalValidator


def test_directions_outside_the_instance_means_are_attenuated():
    """The instances differ along x, their photos along y, and an unlabelled image along z."""
    features = np.array([[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0], [0, 0, 1]], np.float32)
    whitening = emphasize_instances(WhiteningArrays(np.zeros(3), np.eye(3)), features, np.array([2, 2, 5, 5, -1]))
    assert whitening.projection == pytest.approx(np.diag([1, 0.25, 0.25]), abs=1e-6)


def test_stage_that_harms_new_instances_is_not_kept():
    clusters = np.arange(8) // 2
    folds, settings = RetrievalValidator.create_folds(clusters, clusters, 0), TuneSettings(whitening="none")
    stages = [Stage(name, None, np.eye(8)) for name in ("untuned", "best", "safe")]
    selector, guard = StageSelector(folds, settings), StageSelector(folds, settings)
    selector.fold_scores = {"untuned": [0.2], "best": [0.9], "safe": [0.5]}
    guard.fold_scores = {"untuned": [0.4], "best": [0.3], "safe": [0.4]}
    assert selector.select_for_labels(stages, np.zeros((0, 2), int), guard).name == "safe"
