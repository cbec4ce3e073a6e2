"""The parameters of the default head, and the distillation of a transduction into them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from afield.algorithms.adaptation import UNLABELLED, Transduction
from afield.algorithms.calibration import DEFAULT_LOGIT_SCALE
from afield.algorithms.feature_space import FeatureSpace, normalize_encoders
from afield.algorithms.linear_probe import Probe, solve_ridge
from afield.algorithms.rejection import IMAGE_COEFFICIENTS, Evidence
from afield.common.arrays import Arrays
from afield.common.vectors import l2_normalize

HEAD_TYPE = "linear"
DISTILLATION_PENALTY = 0.03  # small, so that the head reproduces the target's results
LABELLED_ROW_SCALE = 5.0  # a user's label counts as 25 other rows
MAX_UNKNOWN_LOGIT = 10.0  # beyond this the size of a logit is irrelevant, and would dominate a least-squares fit


@dataclass(frozen=True)
class LinearModel:
    """What `apply_linear_head` computes with. Its size is independent of the number of images.

    Attributes:
        space: Maps features to points.
        distance_scales: From `FeatureSpace.compute_distance_scales`.
        separation: See `Evidence.separation`.
        probe: Maps points to class scores and cosines.
        logit_scale: Maps class scores to logits.
        unknown_weight: A linear correction of the unknown logit, which only a target can give.
        unknown_bias: The intercept of that correction.
    """

    space: FeatureSpace
    distance_scales: np.ndarray
    separation: float
    probe: Probe
    logit_scale: float
    unknown_weight: np.ndarray | float = 0.0
    unknown_bias: float = 0.0

    def collect_evidence(self, features: np.ndarray) -> Evidence:
        """Return the evidence that each row gives alone."""
        centred = normalize_encoders(features, self.space.encoder_widths) - self.space.centre
        cosines = self.space.project(features) @ self.probe.directions.T
        return Evidence(cosines.max(1), np.square(centred * self.distance_scales).sum(1), self.separation)

    def distil_transduction(self, features: np.ndarray, labels: np.ndarray, transduction: Transduction) -> Self:
        """Add a ridge regression of what `transduction` changed. An image unlike the target's gets no correction."""
        points = self.space.project(features)
        image_logits = self.collect_evidence(features).compute_logits(IMAGE_COEFFICIENTS)
        lower, upper = np.minimum(image_logits, -MAX_UNKNOWN_LOGIT), np.maximum(image_logits, MAX_UNKNOWN_LOGIT)
        unknown_residuals = transduction.unknown_logits.clip(lower, upper) - image_logits
        residuals = np.column_stack([transduction.scores - self.probe.score_points(points), unknown_residuals])
        means = residuals.mean(0)
        row_scales = np.where(labels == UNLABELLED, 1, LABELLED_ROW_SCALE).astype(np.float32)[:, None]
        weights = solve_ridge(points * row_scales, (residuals - means) * row_scales, DISTILLATION_PENALTY).T
        probe = replace(self.probe, weight=self.probe.weight + weights[:-1], bias=self.probe.bias + means[:-1])
        return replace(self, probe=probe, unknown_weight=weights[-1], unknown_bias=float(means[-1]))

    def to_layer_arrays(self, features: np.ndarray) -> Arrays:
        """Return nearly the same class logits as one linear layer on unit `features`, for training to start from."""
        radius = np.linalg.norm(l2_normalize(features) - self.space.centre, axis=1).mean()
        logit_scale = min(self.logit_scale, DEFAULT_LOGIT_SCALE)  # a saturated softmax has no gradient
        weight = np.float32(logit_scale / radius) * self.probe.weight
        bias = np.float32(logit_scale) * self.probe.bias - weight @ self.space.centre
        return {"weight": weight, "bias": bias, "on_unit_features": np.array(True)}

    def to_arrays(self) -> Arrays:
        """Return the stored form."""
        coefficients = IMAGE_COEFFICIENTS
        arrays = {
            "centre": self.space.centre,
            "column_scales": self.space.column_scales,
            "class_weight": self.probe.weight * self.logit_scale,
            "class_bias": self.probe.bias * self.logit_scale,
            "known_weight": -coefficients.cosine * self.probe.directions,
            "distance_weight": coefficients.distance * np.square(self.distance_scales),
            "unknown_weight": np.broadcast_to(self.unknown_weight, self.space.centre.shape),
            "unknown_bias": [coefficients.intercept + coefficients.separation * self.separation + self.unknown_bias],
        }
        widths = {"encoder_widths": np.array(self.space.encoder_widths, np.int32)}
        return widths | {name: np.array(array, np.float32, order="C") for name, array in arrays.items()}
