"""The log-odds that an image should be rejected. docs/methods/default.md explains each term.

The coefficients maximize the mean class recall over tasks with every share of unknowns. The benchmark
`wide-rejection` fits them, and scores each data set with coefficients that were fitted without it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit


class Coefficients(NamedTuple):
    """The weights of the attributes of `Evidence`, and of the logarithm of the estimated share of unknowns."""

    intercept: float
    cosine: float
    distance: float
    separation: float
    class_peak: float = 0.0
    disconnection: float = 0.0
    log_share: float = 0.0


IMAGE_COEFFICIENTS = Coefficients(-0.47, -60.07, 2.62, 19.89)
TARGET_COEFFICIENTS = Coefficients(-2.68, -47.77, 2.77, 4.33, 17.25, 11.79, 2.86)
MAX_SEPARATION = 0.7  # that of unrelated objects. Above it is the noise of a class mean from a single image
MIN_SHARE = 0.02  # added to the estimate, so that a clear outlier is rejected even among known images only
NEUTRAL_SHARE = 0.2  # at which the share changes no logit


@dataclass(frozen=True)
class Evidence:
    """What is known about each image. Squared distances are relative to those of unrelated photos from their mean.

    Attributes:
        cosine: The best cosine to a class direction, after smoothing if there is a target.
        distance: The squared distance from the source's centre.
        separation: The variance of the class means. Classes that are far apart keep their cosine under a shift.
        class_peak: The highest cosine of any target image to the best class.
        disconnection: How little random walks from the image meet those from the best images of its class. It finds
            a look-alike that forms a cluster of its own. It is weighted by the cube of `separation`, because classes
            that are less far apart often consist of several clusters.
    """

    cosine: np.ndarray
    distance: np.ndarray
    separation: float
    class_peak: np.ndarray | float = 0.0
    disconnection: np.ndarray | float = 0.0

    def compute_logits(self, coefficients: Coefficients) -> np.ndarray:
        """Return the log-odds of rejection. The share of unknowns that the images themselves suggest is the prior."""
        logits = coefficients.intercept + sum(getattr(coefficients, name) * value for name, value in vars(self).items())
        return logits + coefficients.log_share * np.log((expit(logits).mean() + MIN_SHARE) / NEUTRAL_SHARE)
