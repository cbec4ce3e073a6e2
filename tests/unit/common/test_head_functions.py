import numpy as np
import pytest
from scipy.special import expit

from afield.classification.head_runner import create_head_runner, run_head
from afield.nn.heads.registry import build_head
from afield.storage.model_artifact import HeadWeights

LINEAR_ARRAYS = {
    "encoder_widths": np.array([2, 1]),
    "centre": np.zeros(3),
    "column_scales": np.array([1.0, 1, 2]),
    "class_weight": np.array([[5.0, 0, 0], [0, 5, 0]]),
    "class_bias": np.array([0.0, 1]),
    "known_weight": np.array([[10.0, 0, 0], [0, 10, 0]]),
    "distance_weight": np.array([1.0, 1, 3]),
    "unknown_weight": np.array([0.0, 0, 1]),
    "unknown_bias": np.array([1.0]),
}
LAYER_ARRAYS = {"weight": np.array([[1.0, 0, 0], [0, 0, 1]]), "bias": np.zeros(2), "on_unit_features": np.array(False)}
BLEND_ARRAYS = {"trained_weight": np.array([[1.0], [0]]), "trained_bias": np.array([0.0, 1])}
ONE_CLASS_ARRAYS = {
    "normal_index": np.array(1),
    "boundary": np.array(2.0),
    "distance_scale": np.array(3.0),
    "weight": np.array([[1.0, 0, 0], [0, 1, 0]]),
    "bias": np.zeros(2),
    "centre": np.zeros(2),
    "prototypes": np.array([[1.0, 0], [0, 1]]),
    "cosine_boundaries": np.array([0.9, 0]),
    "cosine_scale": np.array(10.0),
}


@pytest.mark.parametrize(
    ("head_type", "arrays", "features", "logits", "unknown_logit"),
    [
        # The point is (0.6, 0.8, 2). Its unknown logit is the distance 1 + 3, plus 2, plus 1, minus the cosine term 8.
        ("linear", LINEAR_ARRAYS, [3, 4, 7], [3, 5], -1),
        ("linear", LINEAR_ARRAYS | LAYER_ARRAYS, [3, 4, 7], [3, 7], -1),
        ("blended", LINEAR_ARRAYS | BLEND_ARRAYS, [3, 4, 7, 9], [10.5, 3.5], -1),
        ("one_class", ONE_CLASS_ARRAYS, [3, 4, 4], [0.6, 0.8], 3 * np.log(2)),  # normal: the distance decides
        ("one_class", ONE_CLASS_ARRAYS, [4, 3, 4], [0.8, 0.6], 1),  # a named defect: the cosine decides
    ],
)
def test_head_has_the_hand_computed_outputs_in_numpy_and_pytorch(head_type, arrays, features, logits, unknown_logit):
    head = HeadWeights(head_type, arrays)
    for runner in create_head_runner(head), build_head(head).score_array:
        actual_logits, unknown_scores = runner(np.array([features], np.float32))
        assert actual_logits[0] == pytest.approx(logits)
        assert unknown_scores == pytest.approx([expit(unknown_logit)])


@pytest.mark.filterwarnings("error")
def test_extreme_logits_do_not_overflow():
    arrays = LINEAR_ARRAYS | {"class_bias": np.array([0, 1e4]), "unknown_bias": np.array([-1e4])}
    outputs = run_head(create_head_runner(HeadWeights("linear", arrays)), np.ones((1, 3)))
    assert np.concatenate(outputs) == pytest.approx([1, 1, 0])
