"""The arrays of a one-class head that select among the normal class and named defects."""

import numpy as np

from afield.algorithms.knn_graph import compute_class_means
from afield.classification.patch_memory import DISTANCE_SCALE, convert_to_unknown_scores
from afield.common.arrays import Arrays
from afield.common.vectors import l2_normalize

L2_PENALTY = 0.03  # low, so that a defect with three images is not outvoted by the normal class
COSINE_SCALE = 10.0
# The boundary, as a fraction of a defect's mean held-out cosine to its prototype. At 0.7, most unnamed leaf diseases
# passed as named ones.
COSINE_MARGIN = 0.85
SINGLE_EXAMPLE_COSINE = 0.5  # replaces that average for a defect with one image


def fit_class_arrays(
    descriptors: np.ndarray, distances: np.ndarray, label_indices: np.ndarray, normal_index: int, boundary: float
) -> Arrays:
    """Fit the linear layer and the defects' prototypes.

    Args:
        descriptors: The descriptors of images that are not in the patch memory.
        distances: Their distances to the memory.
        label_indices: Their classes.
        normal_index: The normal class.
        boundary: The distance at which an image of the normal class is rejected.
    """
    centre = descriptors[label_indices == normal_index].mean(0)
    points = l2_normalize(descriptors - centre)
    inputs = np.column_stack([points, convert_to_unknown_scores(distances, boundary)])
    weight, bias = _fit_linear_layer(inputs, label_indices)
    means = compute_class_means(points, label_indices)
    counts = np.bincount(label_indices)
    held_out_prototypes = l2_normalize((means * counts[:, None])[label_indices] - points)
    mean_cosines = np.bincount(label_indices, (points * held_out_prototypes).sum(1)) / counts
    return {
        "normal_index": np.array(normal_index),
        "boundary": np.array(boundary),
        "distance_scale": np.array(DISTANCE_SCALE),
        "weight": weight,
        "bias": bias,
        "centre": centre,
        "prototypes": l2_normalize(means),
        "cosine_boundaries": COSINE_MARGIN * np.where(counts > 1, mean_cosines, SINGLE_EXAMPLE_COSINE),
        "cosine_scale": np.array(COSINE_SCALE),
    }


def _fit_linear_layer(inputs: np.ndarray, label_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not label_indices.any():
        return np.zeros((1, inputs.shape[1])), np.zeros(1)
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(alpha=L2_PENALTY, max_iter=500).fit(inputs, label_indices)
    if len(model.coef_) == 1:  # two classes share one row
        return np.vstack([-model.coef_, model.coef_]) / 2, np.concatenate([-model.intercept_, model.intercept_]) / 2
    return model.coef_, model.intercept_
