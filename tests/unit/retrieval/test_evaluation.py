import numpy as np
import pytest

from afield.retrieval.evaluation import compute_mean_interval


def test_interval_of_binary_values_is_clopper_pearson():
    assert compute_mean_interval(np.repeat([1.0, 0.0], [8, 4])) == pytest.approx((0.349, 0.901), abs=0.02)
    assert compute_mean_interval(np.ones(12)) == pytest.approx((0.735, 1), abs=0.02)


@pytest.mark.parametrize("query_count", [12, 40, 400])
def test_interval_covers_the_mean_of_skewed_precisions(query_count):
    generator, values, probabilities = np.random.default_rng(0), np.array([0.05, 0.5, 1]), [0.08, 0.07, 0.85]
    intervals = [compute_mean_interval(generator.choice(values, query_count, p=probabilities)) for _ in range(200)]
    assert np.mean([low <= values @ probabilities <= high for low, high in intervals]) >= 0.93
