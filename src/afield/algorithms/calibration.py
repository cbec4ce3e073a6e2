"""The logit scale that turns class scores into calibrated probabilities."""

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import log_softmax, softmax

DEFAULT_LOGIT_SCALE = 25.0  # what `LOGIT_SCALE_PER_COSINE` gives under a moderate shift
MIN_VALIDATION_ROWS = 20
LOGIT_SCALE_PER_COSINE = 50.0
MAX_ACCURACY_GAIN = 0.1  # over held-out source images: a target can be easier, but rarely by more
MAX_ROWS = 2000


def fit_logit_scale(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the scale of maximum likelihood on held-out rows, as if one more row had been an error."""
    if len(labels) < MIN_VALIDATION_ROWS:
        return DEFAULT_LOGIT_SCALE
    label_smoothing = 1 / (len(labels) + 2)

    def compute_loss(log_scale: float) -> float:
        log_probabilities = log_softmax(scores * np.float32(np.exp(log_scale)), axis=1)
        true_class_term = log_probabilities[np.arange(len(labels)), labels].mean()
        return -float((1 - label_smoothing) * true_class_term + label_smoothing * log_probabilities.mean())

    return float(np.exp(minimize_scalar(compute_loss, bounds=(0, 5), options={"xatol": 0.02}).x))


def estimate_logit_scale(scores: np.ndarray, peak_cosine: float, source_accuracy: float | None) -> float:
    """Return the scale for the `scores` of a target, which has no labels.

    Under a domain shift the best images of each class lose cosine in proportion to the signal, while the noise stays.
    The likelihood ratio of such a Gaussian model is the score times that `peak_cosine`.
    """
    scale = LOGIT_SCALE_PER_COSINE * max(peak_cosine, 0.01)
    max_confidence = 1.0 if source_accuracy is None else max(source_accuracy, 1 / scores.shape[1]) + MAX_ACCURACY_GAIN
    return _limit_logit_scale(scores, scale, max_confidence)


def match_logit_scale(scores: np.ndarray, reference_logits: np.ndarray) -> float:
    """Return the scale at which `scores` have the mean confidence of `reference_logits`."""
    return _limit_logit_scale(scores, LOGIT_SCALE_PER_COSINE, _compute_mean_confidence(reference_logits))


def _limit_logit_scale(scores: np.ndarray, scale: float, max_confidence: float) -> float:
    def compute_excess(candidate_scale: float) -> float:
        return _compute_mean_confidence(scores[:MAX_ROWS] * np.float32(candidate_scale)) - max_confidence

    if compute_excess(0) >= 0 or compute_excess(scale) <= 0:
        return scale
    return brentq(compute_excess, 0, scale, xtol=0.05)


def _compute_mean_confidence(logits: np.ndarray) -> float:
    return float(softmax(logits[:MAX_ROWS], axis=1).max(1).mean())
