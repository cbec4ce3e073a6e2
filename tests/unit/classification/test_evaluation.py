import pytest

from afield.classification.evaluation import score_predictions
from afield.classification.predictions import Prediction


def test_open_set_metrics():
    truth = ["a", "a", "b", "unknown", "unknown", "unknown", "unknown"]
    outputs = [("a", 0.1), ("unknown", 0.7), ("b", 0.2), ("unknown", 0.9), ("a", 0.4), ("a", 0.3), ("a", 0.35)]
    predictions = [Prediction("", label, 0.9, score, "b" if label == "b" else "a") for label, score in outputs]
    result = score_predictions(predictions, truth, 0.5)
    assert (result.accuracy, result.os_star, result.unk, result.os, result.hos) == pytest.approx(
        (3 / 7, 0.75, 0.25, 1.75 / 3, 0.375)
    )
    assert (result.auroc, result.calibration_error) == pytest.approx((9 / 12, 0.1))
    assert result.intervals["hos"][0] < result.hos < result.intervals["hos"][1]


def test_accuracy_interval_is_independent_of_how_errors_fall_into_classes():
    truth = list("aaaabbbbcccc")
    result = score_predictions([Prediction("", label, 1, 0, label) for label in "aaaabbbbaaaa"], truth, 0.5)
    assert result.hos is None
    assert result.intervals["accuracy"] == pytest.approx((0.3489, 0.9008), abs=1e-4)


def test_sample_of_only_unknown_images():
    result = score_predictions([Prediction("", "unknown", 1, 0.9, "a")] * 3, ["unknown"] * 3, 0.5)
    assert (result.unk, result.os_star, result.auroc, result.calibration_error) == (1, None, None, None)
