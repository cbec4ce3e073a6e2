"""The default method on features: it selects a probe, and adapts it to a target. See docs/methods/default.md."""

from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from typing import Self

import numpy as np

from afield.algorithms.adaptation import (
    UNLABELLED,
    Transduction,
    correct_centre,
    select_anchors,
    select_pseudo_labels,
    transduce_target,
)
from afield.algorithms.calibration import DEFAULT_LOGIT_SCALE, estimate_logit_scale, fit_logit_scale, match_logit_scale
from afield.algorithms.feature_space import FeatureSpace, normalize_encoders
from afield.algorithms.knn_graph import compute_class_means
from afield.algorithms.linear_model import HEAD_TYPE, LinearModel
from afield.algorithms.linear_probe import compute_name_directions
from afield.algorithms.rejection import MAX_SEPARATION
from afield.classification.candidates import SmoothingCandidate, list_probe_candidates
from afield.classification.model_selection import create_folds, get_validation_rows, select_model
from afield.storage.model_artifact import HeadWeights

MIN_TARGET_ROWS = 10  # the mean of fewer is mostly their own content, not their domain
MAX_TARGET_ROWS = 8000
MAX_TARGET_SCORES = 2**23  # rows × classes, to which the time and memory of transduction are proportional
MAX_TARGET_LABEL_WEIGHT = 4
MIN_CLASS_ROWS = 20  # beyond this, wrong pseudo-labels cost as much as right ones gain
TYPICAL_GENERIC_VARIANCE = 0.6  # between SigLIP's 0.43 and DINOv2's 0.98


@dataclass(frozen=True)
class FitFeatures:
    """The inputs of a fit on features.

    Attributes:
        source: The features of the labelled images (N, D).
        labels: Their class indices, from 0 and without a gap.
        target: The features of unlabelled images. A row that equals one of `source` has that row's label.
        encoder_widths: The number of columns of each encoder. By default there is one encoder.
        generic_variances: For each encoder, the total variance of the unit features of unrelated photos.
        name_vectors: Text embeddings of the class names, in the space of the first encoder.
    """

    source: np.ndarray
    labels: np.ndarray
    target: np.ndarray | None = None
    encoder_widths: tuple[int, ...] = ()
    generic_variances: tuple[float, ...] = (TYPICAL_GENERIC_VARIANCE,)
    name_vectors: np.ndarray | None = None


@dataclass(frozen=True)
class DefaultFit:
    """The result of the default method.

    Attributes:
        model: The final parameters.
        unadapted: The parameters without adaptation.
        description: What was selected, for the user.
        held_out_accuracy: The cross-validated accuracy on the labelled images.
        target_rows: The indices of the target sample.
        transduction: The results on the target sample, if the model was adapted.
    """

    model: LinearModel
    unadapted: LinearModel
    description: str
    held_out_accuracy: float | None
    target_rows: np.ndarray
    transduction: Transduction | None = None


def create_head(model: LinearModel) -> HeadWeights:
    """Return the stored form of `model`."""
    return HeadWeights(HEAD_TYPE, model.to_arrays())


@dataclass(frozen=True)
class _Rows:
    """The distinct labelled rows and a bounded sample of the target, both in a pseudo-random order set by content."""

    source: np.ndarray
    labels: np.ndarray
    is_in_target: np.ndarray  # for each row of `source`
    can_validate: np.ndarray  # for each row of `source`: False for those that `append_target_rows` added
    target: np.ndarray
    target_rows: np.ndarray
    target_labels: np.ndarray

    def append_target_rows(self, features: np.ndarray, labels: np.ndarray) -> Self:
        """Return a copy with more training rows from the target's domain."""
        return replace(
            self,
            source=np.vstack([self.source, features]),
            labels=np.append(self.labels, labels),
            is_in_target=np.pad(self.is_in_target, (0, len(labels)), constant_values=True),
            can_validate=np.pad(self.can_validate, (0, len(labels))),
        )


def fit_default(data: FitFeatures, *, closed_set: bool = False, seed: int = 0) -> DefaultFit:
    """Fit the default method. The result is independent of the order of the rows, and of exact copies."""
    rows = _sample_rows(data)
    # A label from the target's domain is worth more than one from the source's. Repeating its row weights it.
    labelled = np.flatnonzero(rows.is_in_target)
    weight = np.clip((~rows.is_in_target).sum() // max(1, len(labelled)), 1, MAX_TARGET_LABEL_WEIGHT)
    repeated = labelled.repeat(weight - 1)
    rows = _add_anchors(rows, data, closed_set, seed).append_target_rows(rows.source[repeated], rows.labels[repeated])
    return _fit_rows(rows, data, closed_set, seed)


def _add_anchors(rows: _Rows, data: FitFeatures, closed_set: bool, seed: int) -> _Rows:
    """If some classes have labelled target images, give the others as many pseudo-labelled ones.

    A class with examples from the target's domain would otherwise take the images of similar classes without any.
    """
    labelled_classes, counts = np.unique_counts(rows.labels[rows.is_in_target])
    classes, labels = np.unique_inverse(rows.labels[~rows.is_in_target])
    if not len(counts) or len(classes) < 2 or np.isin(classes, labelled_classes).all():
        return rows
    name_vectors = None if data.name_vectors is None else data.name_vectors[classes]
    source_only = replace(data, source=rows.source[~rows.is_in_target], labels=labels, name_vectors=name_vectors)
    result = _fit_rows(_sample_rows(source_only, len(rows.target)), source_only, closed_set, seed)
    if result.transduction is None:
        return rows
    predicted = classes[result.transduction.scores.argmax(1)]
    is_eligible = ~np.isin(predicted, labelled_classes) & (rows.target_labels == UNLABELLED)
    anchors = select_anchors(result.transduction, result.model.logit_scale, is_eligible, round(counts.mean()))
    target_labels = rows.target_labels.copy()
    target_labels[anchors] = predicted[anchors]
    return replace(rows, target_labels=target_labels).append_target_rows(rows.target[anchors], predicted[anchors])


def _fit_rows(rows: _Rows, data: FitFeatures, closed_set: bool, seed: int) -> DefaultFit:
    source_space, target_space = _fit_spaces(rows, data.encoder_widths or (data.source.shape[1],))
    # A labelled target image is centred with the target. Otherwise its domain would be learned as its class.
    centres = np.where(rows.is_in_target[:, None], target_space.centre, source_space.centre)
    offsets, labels = normalize_encoders(rows.source, source_space.encoder_widths) - centres, rows.labels
    points, class_offsets = source_space.project_offsets(offsets), compute_class_means(offsets, labels)

    names = None if data.name_vectors is None else compute_name_directions(data.name_vectors, points, labels)
    folds = create_folds(labels, seed, points, can_validate=rows.can_validate)
    selection = select_model(list_probe_candidates(points, labels, names), labels, folds)
    probe, scores, description = selection.candidate.fit_probe(), selection.scores, selection.candidate.description
    logit_scale = DEFAULT_LOGIT_SCALE if scores is None else fit_logit_scale(scores, labels[get_validation_rows(folds)])
    distance_scales = source_space.compute_distance_scales(data.generic_variances)
    separation = min(MAX_SEPARATION, float((class_offsets * distance_scales).var(0, ddof=1).sum()))
    unadapted = LinearModel(source_space, distance_scales, separation, probe, logit_scale)
    if len(rows.target) < MIN_TARGET_ROWS:
        if len(rows.target):
            description += f", not adapted because that takes at least {MIN_TARGET_ROWS} distinct target images"
        return DefaultFit(unadapted, unadapted, description, selection.accuracy, rows.target_rows)

    target_space, imbalance = correct_centre(target_space, source_space, probe, class_offsets, rows.target, len(labels))
    if imbalance and rows.is_in_target.any():
        points[rows.is_in_target] = target_space.project(rows.source[rows.is_in_target])
        probe = selection.candidate.fit_probe()
    use_smoothing = True
    if scores is not None:
        candidates = [SmoothingCandidate(points, scores, is_smoothed) for is_smoothed in (True, False)]
        use_smoothing = select_model(candidates, labels, folds).candidate.use_smoothing
    target_points = target_space.project(rows.target)
    transduce = partial(
        transduce_target,
        points=target_points,
        labels=rows.target_labels,
        image_evidence=unadapted.collect_evidence(rows.target),
        imbalance=imbalance,
        use_smoothing=use_smoothing,
        closed_set=closed_set,
    )
    transduction = transduce(probe)
    # The direction of a class with few examples is noisy, so its clearest target images join them. The rejection
    # stays as it is, because images that were fitted would vouch for themselves.
    is_eligible = (rows.target_labels == UNLABELLED) & (closed_set | (transduction.unknown_logits < 0))
    added = select_pseudo_labels(transduction, is_eligible, MIN_CLASS_ROWS - np.bincount(labels))
    logit_scale = estimate_logit_scale(transduction.scores, transduction.peak_cosine, selection.accuracy)
    if len(added):
        refitted = selection.candidate.append_rows(
            target_points[added], transduction.scores[added].argmax(1)
        ).fit_probe()
        scores = transduce(refitted).scores
        logit_scale = match_logit_scale(scores, transduction.scores * logit_scale)
        probe, transduction = replace(refitted, directions=probe.directions), replace(transduction, scores=scores)
    model = replace(unadapted, space=target_space, probe=probe, logit_scale=logit_scale)
    model = model.distil_transduction(rows.target, rows.target_labels, transduction)
    description += ", centred on the target" + " and smoothed over its nearest neighbours" * use_smoothing
    return DefaultFit(model, unadapted, description, selection.accuracy, rows.target_rows, transduction)


def _fit_spaces(rows: _Rows, encoder_widths: tuple[int, ...]) -> tuple[FeatureSpace, FeatureSpace]:
    """Return the spaces of the source, whose classes have equal weight, and of the target."""
    is_adapted = len(rows.target) >= MIN_TARGET_ROWS
    is_source_domain = ~rows.is_in_target | rows.is_in_target.all() | (not is_adapted)
    weights = is_source_domain / np.bincount(rows.labels, is_source_domain).clip(1)[rows.labels]
    source_space = FeatureSpace.fit(rows.source, encoder_widths, weights)
    return source_space, FeatureSpace.fit(rows.target, encoder_widths) if is_adapted else source_space


def _sample_rows(data: FitFeatures, target_count: int | None = None) -> _Rows:
    target = data.source[:0] if data.target is None else data.target
    index_by_key = {key: index for index, key in enumerate(zip(map(_hash_row, data.source), data.labels.tolist()))}
    keys = sorted(index_by_key)
    source_rows, label_by_hash = [index_by_key[key] for key in keys], dict(keys)
    row_by_hash = {_hash_row(row): index for index, row in enumerate(target)}
    max_count = target_count or min(MAX_TARGET_ROWS, MAX_TARGET_SCORES // (data.labels.max() + 1))
    hashes = sorted(row_by_hash)[:max_count]
    target_rows = np.array([row_by_hash[row_hash] for row_hash in hashes], int)
    return _Rows(
        source=data.source[source_rows],
        labels=data.labels[source_rows],
        is_in_target=np.array([row_hash in row_by_hash for row_hash, _ in keys]),
        can_validate=np.ones(len(keys), bool),
        target=target[target_rows],
        target_rows=target_rows,
        target_labels=np.array([label_by_hash.get(row_hash, UNLABELLED) for row_hash in hashes], int),
    )


def _hash_row(row: np.ndarray) -> bytes:
    return sha256(row.tobytes()).digest()
