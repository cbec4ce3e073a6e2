"""Metrics of open-set classification and of retrieval. They are fractions from 0 to 1, unless stated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

CALIBRATION_BIN_COUNT = 15
INTERVAL_TAIL = 0.025  # on each side of a 95% interval
QUANTILE_GRID = (np.arange(200) + 0.5) / 200

type Interval = tuple[float, float]


@dataclass(frozen=True)
class Proportion:
    """A weighted mean of correct and incorrect predictions.

    Its interval is Clopper and Pearson's at the effective sample size. That interval adds one failure for its lower
    bound and one success for its upper bound. Here the added observation has the weight of the heaviest one, so that
    a class with few images keeps the coverage.

    Attributes:
        value: The weighted mean.
        effective_count: The size of an unweighted sample with the same variance.
        max_weight: The largest weight of one prediction. The weights sum to 1.
    """

    value: float
    effective_count: float
    max_weight: float

    @classmethod
    def from_class_counts(cls, correct_counts: np.ndarray, total_counts: np.ndarray) -> Self:
        """Return the mean over classes of `correct_counts / total_counts`."""
        weights = 1 / (len(total_counts) * total_counts)
        value = float(np.mean(correct_counts / total_counts))
        return cls(value, float(1 / (total_counts @ weights**2)), float(weights.max()))

    def compute_interval(self) -> Interval:
        """Return the 95% confidence interval."""
        return float(self.compute_lower_bounds(INTERVAL_TAIL)), float(self.compute_upper_bounds(1 - INTERVAL_TAIL))

    def compute_lower_bounds(self, levels: np.ndarray | float) -> np.ndarray:
        """Return the quantiles at `levels` of the lower confidence distribution."""
        return self._compute_quantiles(self.value, levels)

    def compute_upper_bounds(self, levels: np.ndarray | float) -> np.ndarray:
        """Return the quantiles at `levels` of the upper confidence distribution."""
        return 1 - self._compute_quantiles(1 - self.value, 1 - levels)

    def _compute_quantiles(self, value: float, levels: np.ndarray | float) -> np.ndarray:
        from scipy.special import betaincinv

        if value == 0:
            return np.zeros_like(levels)
        return betaincinv(value * self.effective_count, (1 - value + self.max_weight) * self.effective_count, levels)


def compute_harmonic_mean(first: np.ndarray | float, second: np.ndarray | float) -> np.ndarray:
    """Return the harmonic mean, which is 0 where either argument is."""
    return 2 * first * second / np.maximum(first + second, 1e-12)


def compute_harmonic_interval(first: Proportion, second: Proportion) -> Interval:
    """Return the 95% interval of the harmonic mean of two independent proportions, by melding their bounds."""
    lower = compute_harmonic_mean(*np.ix_(*(part.compute_lower_bounds(QUANTILE_GRID) for part in (first, second))))
    upper = compute_harmonic_mean(*np.ix_(*(part.compute_upper_bounds(QUANTILE_GRID) for part in (first, second))))
    return float(np.quantile(lower, INTERVAL_TAIL)), float(np.quantile(upper, 1 - INTERVAL_TAIL))


def compute_calibration_error(confidences: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error: the mean gap between confidence and accuracy, over equal-width bins."""
    bins = np.minimum((confidences * CALIBRATION_BIN_COUNT).astype(int), CALIBRATION_BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(is_correct))


def compute_auroc(positive_scores: np.ndarray, negative_scores: np.ndarray) -> float:
    """Return the probability that a positive scores above a negative, where a tie counts half."""
    negatives = np.sort(negative_scores)
    counts = np.searchsorted(negatives, positive_scores, "left") + np.searchsorted(negatives, positive_scores, "right")
    return float(counts.mean() / (2 * len(negatives)))


def compute_silhouette(distances: np.ndarray, cluster_indices: np.ndarray) -> float:
    """Return the mean silhouette of at least two clusters, from -1 to 1. A cluster of one point scores 0."""
    from afield.algorithms.knn_graph import compute_class_means

    rows, sizes = np.arange(len(distances)), np.bincount(cluster_indices)[cluster_indices]
    mean_distances = compute_class_means(distances, cluster_indices)  # (clusters, points)
    inner = mean_distances[cluster_indices, rows] * sizes / np.maximum(sizes - 1, 1)
    mean_distances[cluster_indices, rows] = np.inf
    outer = mean_distances.min(0)
    return float(np.mean((sizes > 1) * (outer - inner) / np.maximum(inner, outer).clip(1e-12)))


def compute_average_precision(ranks: Sequence[int] | np.ndarray, positive_count: int, trapezoid: bool = False) -> float:
    """Return the AP of the ascending 0-based `ranks` of retrieved positives. Oxford and Paris use `trapezoid`."""
    ranks, preceding_counts = np.asarray(ranks), np.arange(len(ranks))
    precision_after = (preceding_counts + 1) / (ranks + 1)
    precision_before = np.where(ranks == 0, 1, preceding_counts / np.maximum(ranks, 1))
    precisions = (precision_before + precision_after) / 2 if trapezoid else precision_after
    return float(precisions.sum() / positive_count)
