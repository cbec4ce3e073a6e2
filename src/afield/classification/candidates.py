"""The candidates of the default method, for `select_model`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from afield.algorithms.adaptation import build_graph
from afield.algorithms.linear_probe import Probe
from afield.classification.model_selection import Fold, get_validation_rows

MIN_LOGISTIC_ROWS_PER_CLASS = 10
MAX_LOGISTIC_SCORES = 2**22  # rows × classes: beyond this, its iterations take longer than the rest of a fit


@dataclass(frozen=True)
class ProbeCandidate:
    """A probe on the labelled `points`."""

    points: np.ndarray
    labels: np.ndarray
    name_directions: np.ndarray | None = None
    is_logistic: bool = False

    @property
    def description(self) -> str:
        """A phrase for the user."""
        if self.is_logistic:
            return "logistic regression"
        return "ridge regression" if self.name_directions is None else "ridge regression with the class names"

    def append_rows(self, points: np.ndarray, labels: np.ndarray) -> Self:
        """Return the same candidate with more training rows."""
        return replace(self, points=np.vstack([self.points, points]), labels=np.append(self.labels, labels))

    def fit_probe(self, rows: np.ndarray | slice = slice(None)) -> Probe:
        """Fit on `rows`, by default on all."""
        if self.is_logistic:
            return Probe.fit_logistic(self.points[rows], self.labels[rows])
        return Probe.fit_ridge(self.points[rows], self.labels[rows], self.name_directions)

    def score_out_of_fold(self, folds: Sequence[Fold]) -> np.ndarray:
        """See `Candidate`."""
        return np.vstack([self.fit_probe(training).score_points(self.points[rows]) for training, rows in folds])


@dataclass(frozen=True)
class SmoothingCandidate:
    """A probe's out-of-fold `scores`, with or without smoothing. Smoothing fails where neighbours differ in class."""

    points: np.ndarray
    scores: np.ndarray
    use_smoothing: bool

    def score_out_of_fold(self, folds: Sequence[Fold]) -> np.ndarray:
        """See `Candidate`. The validation rows stand in for a target."""
        if not self.use_smoothing:
            return self.scores
        return build_graph(self.points[get_validation_rows(folds)], self.scores).smooth_values(self.scores)


def list_probe_candidates(
    points: np.ndarray, labels: np.ndarray, name_directions: np.ndarray | None
) -> list[ProbeCandidate]:
    """Return the candidates, those that transfer better to other domains first."""
    candidates, class_count = [ProbeCandidate(points, labels)], labels.max() + 1
    if name_directions is not None:
        candidates.insert(0, ProbeCandidate(points, labels, name_directions))
    if MIN_LOGISTIC_ROWS_PER_CLASS * class_count <= len(labels) <= MAX_LOGISTIC_SCORES / class_count:
        candidates.append(ProbeCandidate(points, labels, is_logistic=True))
    return candidates
