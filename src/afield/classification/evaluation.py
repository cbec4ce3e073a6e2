"""Evaluation of a classifier on labelled images. A label that the model does not have counts as unknown."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from afield.algorithms import metrics
from afield.algorithms.metrics import Interval, Proportion
from afield.classification.classifier import Classifier, validate_threshold
from afield.classification.leakage import find_training_images
from afield.classification.predictions import Label, Prediction
from afield.common.errors import AfieldError
from afield.common.formatting import format_count, format_truncated_list
from afield.common.progress import logger
from afield.config.reading import LabelledReadOptions
from afield.data.layouts import normalize_class_name
from afield.data.sources import UNKNOWN, ImageSource, LabelledImages, UnlabelledImages, read_labelled
from afield.inference.embeddings import EmbeddingBatch

METRIC_NAMES = "hos", "accuracy", "os", "os_star", "unk", "auroc", "calibration_error", "threshold"


@dataclass(frozen=True)
class Evaluation:
    """Metrics from 0 to 1. One is None if the sample lacks the known or unknown images that it needs.

    Attributes:
        accuracy: The fraction of correct predictions.
        os: The mean recall, with unknown as one more class.
        os_star: The mean recall of the known classes.
        unk: The recall of unknown.
        hos: The harmonic mean of `os_star` and `unk`.
        auroc: The area under the ROC curve of the unknown score.
        calibration_error: The expected calibration error on the known images.
        recalls: The recall of each class, by its label as `fit` was given it.
        intervals: The 95% confidence interval, by the metric's name.
        threshold: The threshold at which the metrics hold.
        predictions: The prediction for each of `images`.
        truth: The true label of each of `images`.
        images: The images that were scored.
        excluded_paths: The images that were not scored, because the model was fitted on them or on a copy.
        model: The evaluated classifier.
    """

    accuracy: float
    os: float | None
    os_star: float | None
    unk: float | None
    hos: float | None
    auroc: float | None
    calibration_error: float | None
    recalls: dict[Label, float]
    intervals: dict[str, Interval]
    threshold: float
    predictions: list[Prediction] = field(repr=False)
    truth: list[str] = field(repr=False)
    images: UnlabelledImages = field(default_factory=lambda: UnlabelledImages([]), repr=False)
    excluded_paths: list[str] = field(default_factory=list, repr=False)
    model: Classifier | None = field(default=None, repr=False, compare=False)

    def to_rows(self) -> list[tuple[str, float, float | None, float | None]]:
        """Return the name, value and interval bounds of each metric that has a value."""
        values = {name: getattr(self, name) for name in METRIC_NAMES}
        values["excluded_training_images"] = len(self.excluded_paths) or None
        values |= {f"recall/{label}": recall for label, recall in self.recalls.items()}
        bounds = {name: self.intervals.get(name, (None, None)) for name in values}
        return [(name, value, bounds[name][0], bounds[name][1]) for name, value in values.items() if value is not None]


def evaluate_classifier(
    model: Classifier,
    labelled: ImageSource,
    labels: Iterable[object] | None,
    reading: LabelledReadOptions,
    *,
    threshold: float | None = None,
    reject_known: float | None = None,
    accept_unknown: float | None = None,
    strict: bool = False,
) -> Evaluation:
    """Score `model` on those of the labelled images that it was not fitted on. See `afield.evaluate`."""
    _validate_goals(threshold, reject_known, accept_unknown)
    sample = read_labelled(labelled, labels, reading, split="test")
    embeddings = model.embedder.embed_images(sample.images, strict)
    truth = map_to_model_classes(sample, model)[embeddings.rows]
    is_excluded = find_training_images(model, sample.images, embeddings, truth)
    excluded_paths = [sample.images.get_name(row) for row in embeddings.rows[is_excluded]]
    _report_excluded(excluded_paths, len(truth))
    embeddings, truth = embeddings.select(np.flatnonzero(~is_excluded)), truth[~is_excluded]

    if reject_known is not None:
        scores = _compute_unknown_scores(model, sample.images, embeddings)[truth != UNKNOWN]
        threshold = _compute_conformal_bound(scores, reject_known, "known")
    elif accept_unknown is not None:
        scores = _compute_unknown_scores(model, sample.images, embeddings)[truth == UNKNOWN]
        lowest_rejected = -_compute_conformal_bound(-scores, accept_unknown, "unknown")
        threshold = max(0.0, float(np.nextafter(np.float32(lowest_rejected), -1)))
    elif threshold is None:
        threshold = model.threshold
    predictions = model.predict_embeddings(sample.images, embeddings, threshold)
    result = score_predictions(predictions, truth.tolist(), threshold)
    recalls = {model.restore_label(str(name)): recall for name, recall in result.recalls.items()}
    return replace(
        result,
        recalls=recalls,
        images=sample.images.select(embeddings.rows),
        excluded_paths=excluded_paths,
        model=model,
    )


def score_predictions(predictions: list[Prediction], truth: list[str], threshold: float) -> Evaluation:
    """Return the metrics of `predictions`, which were made at `threshold`."""
    labels = sorted(set(truth), key=lambda label: (label == UNKNOWN, label))
    index_by_label = {label: index for index, label in enumerate(labels)}
    label_indices = [index_by_label[label] for label in truth]
    is_correct = [prediction.label == label for prediction, label in zip(predictions, truth)]
    correct_counts, total_counts = np.bincount(label_indices, is_correct), np.bincount(label_indices)
    values, intervals = _estimate_recall_metrics(correct_counts, total_counts, has_unknown=UNKNOWN in index_by_label)

    is_known = np.array([label != UNKNOWN for label in truth])
    if is_known.any():
        confidences = np.array([prediction.confidence for prediction in predictions])
        is_nearest = np.array([prediction.nearest_class == label for prediction, label in zip(predictions, truth)])
        values["calibration_error"] = metrics.compute_calibration_error(confidences[is_known], is_nearest[is_known])
    if "hos" in values:
        unknown_scores = np.array([prediction.unknown_score for prediction in predictions])
        values["auroc"] = metrics.compute_auroc(unknown_scores[~is_known], unknown_scores[is_known])
    return Evaluation(
        accuracy=values["accuracy"],
        os=values.get("os"),
        os_star=values.get("os_star"),
        unk=values.get("unk"),
        hos=values.get("hos"),
        auroc=values.get("auroc"),
        calibration_error=values.get("calibration_error"),
        recalls=dict(zip(labels, (correct_counts / total_counts).tolist())),
        intervals=intervals,
        threshold=threshold,
        predictions=predictions,
        truth=truth,
    )


def _estimate_recall_metrics(
    correct_counts: np.ndarray, total_counts: np.ndarray, has_unknown: bool
) -> tuple[dict[str, float], dict[str, Interval]]:
    """Return values and intervals by name. The counts are by class, with unknown last."""
    estimate, known_count = Proportion.from_class_counts, len(total_counts) - has_unknown
    proportions = {"accuracy": estimate(correct_counts.sum(keepdims=True), total_counts.sum(keepdims=True))}
    if known_count:
        proportions["os_star"] = estimate(correct_counts[:known_count], total_counts[:known_count])
    if has_unknown:
        proportions["unk"] = estimate(correct_counts[-1:], total_counts[-1:])
        proportions["os"] = estimate(correct_counts, total_counts)
    values = {name: proportion.value for name, proportion in proportions.items()}
    intervals = {name: proportion.compute_interval() for name, proportion in proportions.items()}
    if known_count and has_unknown:
        values["hos"] = float(metrics.compute_harmonic_mean(values["os_star"], values["unk"]))
        intervals["hos"] = metrics.compute_harmonic_interval(proportions["os_star"], proportions["unk"])
    return values, intervals


def _validate_goals(threshold: float | None, reject_known: float | None, accept_unknown: float | None) -> None:
    if sum(value is not None for value in (threshold, reject_known, accept_unknown)) > 1:
        raise AfieldError("Give only one of threshold, reject_known and accept_unknown.")
    if threshold is not None:
        validate_threshold(threshold)
    for name, fraction in ("reject_known", reject_known), ("accept_unknown", accept_unknown):
        if fraction is not None and not 0 < fraction < 1:
            raise AfieldError(f"{name} must be between 0 and 1, such as 0.05 for 5%, not {fraction}.")


def map_to_model_classes(sample: LabelledImages, model: Classifier) -> np.ndarray:
    """Return each image's label in the model's spelling, or "unknown"."""
    name_by_key = {normalize_class_name(name): name for name in [*model.class_names, UNKNOWN]}
    if absent := [name for name in sample.classes if normalize_class_name(name) not in name_by_key]:
        logger.info("Counted as unknown, since the model has no such class: %s.", format_truncated_list(absent))
    return np.array([name_by_key.get(normalize_class_name(label), UNKNOWN) for label in sample.labels], object)


def _report_excluded(excluded_paths: Sequence[str], image_count: int) -> None:
    if len(excluded_paths) == image_count:
        raise AfieldError(
            f"The model was fitted on all {format_count(image_count, 'image')}, or on copies of them, so a score "
            "would not show how it does on new images. Evaluate on images that `fit` was not given as labelled."
        )
    if excluded_paths:
        logger.warning(
            "Excluded %s of %s, because the model was fitted on them or on copies: %s.",
            f"{len(excluded_paths):,}",
            format_count(image_count, "image"),
            format_truncated_list(excluded_paths, 3),
        )


def _compute_unknown_scores(model: Classifier, images: UnlabelledImages, embeddings: EmbeddingBatch) -> np.ndarray:
    return np.array([prediction.unknown_score for prediction in model.predict_embeddings(images, embeddings)])


def _compute_conformal_bound(scores: np.ndarray, error_rate: float, image_kind: str) -> float:
    """Return the lowest of `scores` that a new score exceeds with a probability of at most `error_rate`."""
    if len(scores) < (min_count := math.ceil(1 / error_rate - 1e-9) - 1):
        raise AfieldError(
            f"A goal of {error_rate:.1%} takes at least {format_count(min_count, f'{image_kind} image')}, "
            f"not {len(scores)}."
        )
    return float(np.sort(scores)[math.ceil((len(scores) + 1) * (1 - error_rate) - 1e-9) - 1])
