"""Transductive adaptation of a probe to an unlabelled target. docs/methods/default.md describes the method."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, softmax

from afield.algorithms.feature_space import FeatureSpace
from afield.algorithms.knn_graph import KnnGraph
from afield.algorithms.linear_probe import Probe
from afield.algorithms.rejection import MAX_SEPARATION, TARGET_COEFFICIENTS, Evidence
from afield.common.vectors import l2_normalize

UNLABELLED = -1
NEIGHBOUR_COUNT = 6
MAX_CLUSTER_NEIGHBOURS = 40  # bounds the time and memory of the second graph
SEED_TEMPERATURE = 0.015  # in cosine: about the three best images of a class get weight
WALK_REACH = 30  # images; in a larger class, most are beyond the walks from its best ones
# A domain shift has a cosine of up to 0.17 to some class direction by chance. Beyond that it is class imbalance.
IMBALANCE_COSINES = 0.17, 0.32
CLASS_MEAN_SHRINKAGE = 0.6  # the part of a source class mean that typically recurs in another domain
BALANCE_STRENGTH = 0.6  # 0 keeps the predicted class sizes, and 1 makes them equal
BALANCE_TEMPERATURE = 0.04
BALANCE_ITERATIONS = 10
LABELLED_PEAK_FACTOR = 0.9  # labelled rows were fitted, so their cosines overstate what other rows can reach
MIN_PEAK_FACTOR = 0.6  # a class whose peak is lower, relative to the better classes, is probably absent
MIN_ANCHOR_PROBABILITY = 0.5  # more probably right than wrong


@dataclass(frozen=True)
class Transduction:
    """The result for each target image.

    Attributes:
        scores: The class scores (N, K).
        unknown_logits: The log-odds of rejection (N,).
        peak_cosine: The cosine that the best images of the better classes reach.
        evidence: The inputs of `unknown_logits`.
    """

    scores: np.ndarray
    unknown_logits: np.ndarray
    peak_cosine: float
    evidence: Evidence


def correct_centre(
    target_space: FeatureSpace,
    source_space: FeatureSpace,
    probe: Probe,
    class_offsets: np.ndarray,
    target: np.ndarray,
    source_count: int,
) -> tuple[FeatureSpace, float]:
    """Remove class imbalance from the target's mean. Centring a target of one class on its mean would erase the class.

    Args:
        target_space: The space centred on the mean of `target`.
        source_space: The space centred on the source.
        probe: Predicts the class frequencies.
        class_offsets: The mean of each class minus the centre of its domain.
        target: The target's features.
        source_count: The number of labelled rows.

    Returns:
        The corrected space, and the evidence of imbalance from 0 to 1.
    """
    shift = target_space.centre - source_space.centre
    alignment = (probe.directions @ l2_normalize(shift * target_space.column_scales)).max()
    alignment -= 0.5 / np.sqrt(source_count)  # the sampling error of a small source is in its centre and its directions
    if not (imbalance := float(np.interp(alignment, IMBALANCE_COSINES, (0, 1)))):
        return target_space, 0.0
    space = replace(target_space, centre=target_space.centre - imbalance * shift)
    for _ in range(2):
        counts = np.bincount(probe.score_points(space.project(target)).argmax(1), minlength=len(class_offsets))
        offset = CLASS_MEAN_SHRINKAGE * np.float32(counts / len(target)) @ class_offsets
        space = replace(target_space, centre=target_space.centre - imbalance * offset)
    return space, imbalance


def build_graph(points: np.ndarray, scores: np.ndarray) -> KnnGraph:
    """Link images by their features and class `scores`, so that neighbours share a class and not only a background."""
    row_count, class_count = scores.shape
    keys = l2_normalize(np.hstack([points, l2_normalize(scores)]))
    return KnnGraph.build(keys, min(NEIGHBOUR_COUNT, row_count // class_count))


def transduce_target(
    probe: Probe,
    points: np.ndarray,
    labels: np.ndarray,
    image_evidence: Evidence,
    *,
    imbalance: float,
    use_smoothing: bool,
    closed_set: bool,
) -> Transduction:
    """Classify all target `points` together.

    Args:
        probe: The classifier of the labelled images.
        points: The target in its own space.
        labels: A class index, or `UNLABELLED`, for each row.
        image_evidence: The evidence that each image gives alone.
        imbalance: From `correct_centre`. An imbalanced target is not balanced.
        use_smoothing: Whether to average the class scores over neighbours.
        closed_set: Whether every image belongs to a class.
    """
    scores, is_labelled = probe.score_points(points), labels != UNLABELLED
    graph = build_graph(points, scores)
    evidence, peak_cosine = _collect_evidence(probe, points, is_labelled, graph, image_evidence)
    unknown_logits = evidence.compute_logits(TARGET_COEFFICIENTS)

    scores = _apply_labels(scores, labels, peak_cosine)
    if use_smoothing:
        smoothed = graph.smooth_values(scores)
        # Averaging removes noise, so it must not lower the confidence.
        scores = smoothed * (scores.std(1).mean() / max(smoothed.std(1).mean(), 1e-12))
    known_probabilities = np.ones(len(points), np.float32) if closed_set else expit(-unknown_logits)
    scores = balance_scores(scores, known_probabilities, BALANCE_STRENGTH * (1 - imbalance))
    unknown_logits[is_labelled] = -np.inf
    return Transduction(_apply_labels(scores, labels, peak_cosine), unknown_logits, peak_cosine, evidence)


def balance_scores(scores: np.ndarray, row_weights: np.ndarray, strength: float) -> np.ndarray:
    """Lower the scores of over-predicted classes: Sinkhorn iterations with a relaxed uniform class marginal."""
    offsets = np.zeros(scores.shape[1], np.float32)
    for _ in range(BALANCE_ITERATIONS if strength else 0):
        sizes = row_weights @ softmax((scores - offsets) / BALANCE_TEMPERATURE, axis=1) + 0.5  # Jeffreys' prior
        offsets = strength * (offsets + BALANCE_TEMPERATURE * np.log(sizes / sizes.mean()))
    return scores - offsets


def select_anchors(transduction: Transduction, logit_scale: float, is_eligible: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of up to `count` of the most confident eligible rows of each predicted class."""
    classes = transduction.scores.argmax(1)
    probabilities = softmax(logit_scale * transduction.scores, axis=1).max(1) * expit(-transduction.unknown_logits)
    return _select_top_rows(classes, probabilities, (probabilities > MIN_ANCHOR_PROBABILITY) & is_eligible, count)


def select_pseudo_labels(transduction: Transduction, is_eligible: np.ndarray, max_counts: np.ndarray) -> np.ndarray:
    """Return the half of each class's eligible rows with the larger margin, up to that class's `max_counts`."""
    classes = transduction.scores.argmax(1)
    runner_up, best = np.partition(transduction.scores, -2, axis=1)[:, -2:].T
    counts = np.minimum(max_counts, (np.bincount(classes[is_eligible], minlength=len(max_counts)) + 1) // 2)
    return _select_top_rows(classes, best - runner_up, is_eligible, counts[classes])


def _select_top_rows(
    classes: np.ndarray, values: np.ndarray, is_eligible: np.ndarray, counts: np.ndarray | int
) -> np.ndarray:
    """Return the eligible rows whose rank in their class, by descending `values`, is below their entry of `counts`."""
    rows = np.flatnonzero(is_eligible)
    rows = rows[np.lexsort((-values[rows], classes[rows]))]
    ranks_in_class = np.arange(len(rows)) - np.searchsorted(classes[rows], classes[rows])
    return rows[ranks_in_class < np.broadcast_to(counts, len(classes))[rows]]


def _collect_evidence(
    probe: Probe, points: np.ndarray, is_labelled: np.ndarray, graph: KnnGraph, image_evidence: Evidence
) -> tuple[Evidence, float]:
    """Return the evidence of the whole target, and `Transduction.peak_cosine`."""
    smoothed = l2_normalize(graph.smooth_values(points))
    cosines = smoothed @ probe.directions.T
    best_classes, best_cosines = cosines.argmax(1), cosines.max(1)
    peaks = cosines[~is_labelled | is_labelled.all()].max(0)
    # The second value is higher where most classes are absent.
    peak_cosine = float(max(np.quantile(peaks, 0.75), np.median(peaks[best_classes])))
    class_peaks = np.maximum(peaks, LABELLED_PEAK_FACTOR * cosines.max(0)).clip(MIN_PEAK_FACTOR * peak_cosine)
    # An image that is closer to another class counts less as a seed.
    seed_weights = softmax((2 * cosines - best_cosines[:, None]) / SEED_TEMPERATURE, axis=0)
    connectivity = graph.compute_connectivity(seed_weights)[np.arange(len(points)), best_classes]
    coverage = min(1, WALK_REACH / np.median(np.unique_counts(best_classes).counts))
    # An unknown class lowers the cosines of a whole cluster, which a graph that spans a third of a class averages.
    class_size = len(points) // len(peaks)
    cluster_graph = KnnGraph.build(smoothed, min(max(1, class_size // 3), class_size, MAX_CLUSTER_NEIGHBOURS))
    evidence = replace(
        image_evidence,
        cosine=cluster_graph.smooth_values(best_cosines[:, None])[:, 0],
        class_peak=class_peaks[best_classes],
        disconnection=(1 - connectivity) * coverage * (image_evidence.separation / MAX_SEPARATION) ** 3,
    )
    return evidence, peak_cosine


def _apply_labels(scores: np.ndarray, labels: np.ndarray, peak_cosine: float) -> np.ndarray:
    """Return `scores` in which each labelled row's own class leads by at least a third of `peak_cosine`."""
    rows, scores = np.flatnonzero(labels != UNLABELLED), scores.copy()
    own_scores = scores[rows, labels[rows]]
    scores[rows, labels[rows]] = -np.inf
    scores[rows, labels[rows]] = np.maximum(own_scores, scores[rows].max(1) + peak_cosine / 3)
    return scores
