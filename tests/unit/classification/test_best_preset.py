import numpy as np
import pytest

from afield.classification.best_preset import is_gain_sufficient, measure_domain_shift
from afield.classification.feature_fitting import FitFeatures


@pytest.mark.parametrize(
    ("correct_count", "is_shifted", "expected"),
    [(10, False, False), (11, False, True), (14, True, False), (15, True, True)],
)
def test_only_a_shifted_target_needs_a_significant_gain(correct_count, is_shifted, expected):
    assert is_gain_sufficient(np.arange(20) < correct_count, np.arange(20) < 10, is_shifted) == expected


@pytest.mark.parametrize(("target", "expected"), [(np.eye(2) * 5, 0), (np.eye(2)[:1], 1), (None, np.inf)])
def test_domain_shift(target, expected):
    data = FitFeatures(np.eye(2), np.arange(2), target, encoder_widths=(2,))
    assert measure_domain_shift(data) == pytest.approx(expected)
