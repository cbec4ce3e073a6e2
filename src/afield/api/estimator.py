"""The classifier as a scikit-learn estimator, for features that are already computed."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from afield.classification.feature_fitting import FitFeatures, create_head, fit_default
from afield.classification.head_runner import create_head_runner
from afield.config.fit import FitSettings
from afield.data.sources import UNKNOWN

NUMERIC_KINDS = "biuf"


class FeatureClassifier(ClassifierMixin, BaseEstimator):
    """An open-set classifier that adapts to unlabelled features. Only the direction of each row counts.

    Args:
        method: "auto", "probe" (which ignores a target) or "osbp".
        closed_set: Never reject a row.
        threshold: A row whose unknown score is above this is rejected.
        unknown_label: The label of a rejected row. By default "unknown" among strings, and -1 among numbers.
        seed: Seeds every random choice.
    """

    def __init__(
        self,
        method: str = "auto",
        closed_set: bool = False,
        threshold: float = 0.5,
        unknown_label: object = None,
        seed: int = 0,
    ) -> None:
        self.method, self.closed_set, self.threshold = method, closed_set, threshold
        self.unknown_label, self.seed = unknown_label, seed

    def fit(self, X: ArrayLike, y: ArrayLike, X_target: ArrayLike | None = None) -> Self:
        """Fit on the features `X` with the labels `y`, and adapt to the unlabelled features `X_target`.

        Raises:
            ValueError: If there is only one class, or a parameter is invalid.
        """
        source, y = validate_data(self, X, y, dtype=np.float32, ensure_min_features=2)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("There is only one class. Fitting takes at least two.")
        if self.method not in ("auto", "probe", "osbp") or (self.method == "osbp" and X_target is None):
            raise ValueError("method must be auto, probe, or osbp with an X_target.")
        if not 0 <= self.threshold <= 1:
            raise ValueError(f"threshold must be from 0 to 1, not {self.threshold}.")
        default_label = -1 if self.classes_.dtype.kind in NUMERIC_KINDS else UNKNOWN
        self.unknown_label_ = default_label if self.unknown_label is None else self.unknown_label
        if not self.closed_set and self.unknown_label_ in self.classes_.tolist():
            raise ValueError(f"{self.unknown_label_!r} is a class. Choose another unknown_label, or set closed_set.")
        has_target = X_target is not None and self.method != "probe"
        target = validate_data(self, X_target, dtype=np.float32, reset=False) if has_target else None
        if target is not None and self.method == "osbp":
            from afield.classification.osbp_fitting import fit_osbp_head

            self.head_, _ = fit_osbp_head(source, labels, target, FitSettings(seed=self.seed, device="cpu"))
            self.chosen_ = "OSBP on frozen features"
        else:
            result = fit_default(FitFeatures(source, labels, target), closed_set=self.closed_set, seed=self.seed)
            self.head_, self.chosen_ = create_head(result.model), result.description
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return a class, or the unknown label, for each row."""
        probabilities, unknown_scores = self._run_head(X)
        labels = self.classes_[probabilities.argmax(1)]
        if self.closed_set:
            return labels
        has_same_kind = isinstance(self.unknown_label_, str) != (self.classes_.dtype.kind in NUMERIC_KINDS)
        unknown_label = np.array([self.unknown_label_], None if has_same_kind else object)
        return np.where(unknown_scores > self.threshold, unknown_label, labels)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probability of each of `classes_`, given that the row belongs to one of them."""
        return self._run_head(X)[0]

    def unknown_score(self, X: ArrayLike) -> np.ndarray:
        """Return a score from 0 to 1 for each row, which is high if it belongs to no class."""
        return self._run_head(X)[1]

    def _run_head(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        logits, unknown_scores = create_head_runner(self.head_)(validate_data(self, X, dtype=np.float32, reset=False))
        return softmax(logits, axis=1), unknown_scores
