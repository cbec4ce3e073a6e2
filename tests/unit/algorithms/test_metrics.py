import numpy as np
import pytest
from sklearn.metrics import pairwise_distances, roc_auc_score, silhouette_score

from afield.algorithms import metrics
from afield.algorithms.metrics import Proportion


def estimate(correct_counts, total_counts):
    return Proportion.from_class_counts(np.array(correct_counts), np.array(total_counts))


def test_average_precision():
    assert metrics.compute_average_precision([0, 2], 2, trapezoid=True) == pytest.approx(0.791667, abs=1e-6)
    assert metrics.compute_average_precision([1], 1, trapezoid=True) == 0.25
    assert metrics.compute_average_precision([0, 2], 3) == pytest.approx((1 + 2 / 3) / 3)


@pytest.mark.parametrize(
    ("correct_count", "expected"), [(8, (0.3489, 0.9008)), (0, (0, 0.2646)), (12, (0.7354, 1))], ids=str
)
def test_interval_of_one_class_is_clopper_pearson(correct_count, expected):
    assert estimate([correct_count], [12]).compute_interval() == pytest.approx(expected, abs=1e-4)


def test_equal_classes_have_the_interval_of_their_union():
    assert estimate([4, 4, 0], [4, 4, 4]).compute_interval() == pytest.approx(estimate([8], [12]).compute_interval())


@pytest.mark.parametrize(
    ("total_counts", "recalls"),
    [
        ([4, 4, 4], [0.95, 0.7, 0.35]),
        ([1] * 12, [0.67] * 12),
        ([10] * 4, [0.9, 0.98, 0.8, 0.5]),
        ([1, *[44] * 9], [0.5, *[1] * 9]),
        ([300, 60, 30, 10], [0.97, 0.9, 0.6, 0.8]),
    ],
)
def test_intervals_cover_the_true_value(total_counts, recalls):
    draws = np.random.default_rng(0).binomial(total_counts, recalls, (300, len(recalls)))
    mean_intervals = np.array([estimate(counts, total_counts).compute_interval() for counts in draws])
    harmonic_intervals = np.array(
        [
            metrics.compute_harmonic_interval(
                estimate(counts[:-1], total_counts[:-1]), estimate(counts[-1:], total_counts[-1:])
            )
            for counts in draws
        ]
    )
    harmonic_mean = metrics.compute_harmonic_mean(np.mean(recalls[:-1]), recalls[-1])
    for intervals, true_value in (mean_intervals, np.mean(recalls)), (harmonic_intervals, harmonic_mean):
        assert ((intervals[:, 0] <= true_value) & (true_value <= intervals[:, 1])).mean() >= 0.93


def test_harmonic_interval_narrows_with_the_sample():
    half = estimate([200], [400])
    assert metrics.compute_harmonic_interval(half, half) == pytest.approx((0.463, 0.535), abs=0.005)


def test_auroc_equals_scikit_learns_with_ties():
    generator = np.random.default_rng(0)
    is_positive = generator.random(50) < 0.3
    scores = generator.integers(4, size=50) + is_positive
    actual = metrics.compute_auroc(scores[is_positive], scores[~is_positive])
    assert actual == pytest.approx(roc_auc_score(is_positive, scores))


def test_silhouette_equals_scikit_learns_with_a_single_point_cluster():
    distances = pairwise_distances(np.random.default_rng(0).normal(size=(9, 2)))
    clusters = np.array([0, 0, 1, 1, 1, 2, 0, 3, 3])
    expected = silhouette_score(distances, clusters, metric="precomputed")
    assert metrics.compute_silhouette(distances, clusters) == pytest.approx(expected, abs=1e-6)
