"""Linear classifiers on the unit vectors of a `FeatureSpace`."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from afield.algorithms.knn_graph import compute_class_means
from afield.common.vectors import l2_normalize

RIDGE_PENALTY = 1.0  # the squared length of one row: directions that a single image supports are halved
LOGISTIC_PENALTY = 1 / 30
LOGISTIC_ITERATIONS = 60


@dataclass(frozen=True)
class Probe:
    """A linear classifier whose scores have the scale of cosines.

    Attributes:
        directions: A unit vector for each class (K, D). A low cosine to all of them is evidence of an unknown image.
        weight: The class weights (K, D). They are `directions`, except for logistic regression.
        bias: The class biases (K,).
    """

    directions: np.ndarray
    weight: np.ndarray
    bias: np.ndarray

    @classmethod
    def fit_ridge(cls, points: np.ndarray, labels: np.ndarray, name_directions: np.ndarray | None = None) -> Self:
        """Fit class-balanced ridge regression to centred one-hot targets, and add the `name_directions`."""
        sizes = np.bincount(labels)
        row_weights = (len(labels) / len(sizes) / sizes[labels]).astype(np.float32)
        class_means = compute_class_means(points, labels)  # proportional to Xᵀ W Y, which avoids an N × K matrix
        weighted = points * np.sqrt(row_weights)[:, None]
        directions = l2_normalize(_solve_normal_equations(weighted, (class_means - class_means.mean(0)).T).T)
        if name_directions is not None:
            directions = l2_normalize(directions + name_directions)
        return cls(directions, directions, np.zeros(len(sizes), np.float32))

    @classmethod
    def fit_logistic(cls, points: np.ndarray, labels: np.ndarray) -> Self:
        """Fit logistic regression. Unlike ridge regression, it finds a class that lies between two others."""
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(alpha=LOGISTIC_PENALTY, class_weight="balanced", max_iter=LOGISTIC_ITERATIONS)
        with warnings.catch_warnings(action="ignore"):  # stopping before convergence only regularizes
            model.fit(points, labels)
        weight, bias = model.coef_, model.intercept_
        if len(weight) == 1:
            weight, bias = np.vstack([-weight, weight]), np.hstack([-bias, bias])
        norm = max(np.linalg.norm(weight, axis=1).mean(), 1e-12)
        directions = cls.fit_ridge(points, labels).directions
        return cls(directions, (weight / norm).astype(np.float32), (bias / norm).astype(np.float32))

    def score_points(self, points: np.ndarray) -> np.ndarray:
        """Return the class scores (N, K)."""
        return points @ self.weight.T + self.bias


def compute_name_directions(name_vectors: np.ndarray, points: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """Return the centred `name_vectors` in the space of `points`, or None if they do not describe the classes.

    The names are in the space of the first encoder.
    """
    centred = l2_normalize(name_vectors - name_vectors.mean(0))
    directions = np.pad(centred, ((0, 0), (0, points.shape[1] - centred.shape[1])))
    alignments = (l2_normalize(compute_class_means(points, labels)) * directions).sum(1)
    # In D dimensions the cosine of unrelated directions has the standard deviation 1 / √D.
    return directions if alignments.mean() > 1 / np.sqrt(centred.shape[1]) else None


def solve_ridge(points: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Return the weights (D, columns of `targets`) of ridge regression without an intercept."""
    return _solve_normal_equations(points, points.T @ targets, penalty)


def _solve_normal_equations(points: np.ndarray, right_side: np.ndarray, penalty: float = RIDGE_PENALTY) -> np.ndarray:
    """Return (XᵀX + λI)⁻¹ `right_side`. With fewer rows than columns, Woodbury's identity gives a smaller system."""
    is_dual = len(points) < points.shape[1]
    gram = (points @ points.T if is_dual else points.T @ points).astype(np.float64)
    gram[np.diag_indices_from(gram)] += penalty
    factor = cho_factor(gram)
    if not is_dual:
        return cho_solve(factor, right_side).astype(np.float32)
    coefficients = cho_solve(factor, points @ right_side).astype(np.float32)
    return (right_side - points.T @ coefficients) / np.float32(penalty)
