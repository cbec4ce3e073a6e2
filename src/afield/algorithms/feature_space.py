"""The space in which the default method compares images: each encoder centred on one domain, then concatenated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from afield.common.vectors import l2_normalize

FIRST_ENCODER_WEIGHT = 2.0  # in the cosine, beside 1 for each other encoder


@dataclass(frozen=True)
class FeatureSpace:
    """Maps concatenated raw features to unit vectors.

    Attributes:
        encoder_widths: The number of columns of each encoder.
        centre: The mean of the domain's features, after each encoder's are scaled to unit length.
    """

    encoder_widths: tuple[int, ...]
    centre: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, encoder_widths: Sequence[int], weights: np.ndarray | None = None) -> Self:
        """Centre on the mean of `features`, whose rows may have `weights`."""
        centre = np.average(normalize_encoders(features, encoder_widths), axis=0, weights=weights)
        return cls(tuple(encoder_widths), centre.astype(np.float32))

    @property
    def column_scales(self) -> np.ndarray:
        """The factor of each column that gives the encoders their weights, and the concatenation unit length."""
        weights = np.array([FIRST_ENCODER_WEIGHT, *[1] * (len(self.encoder_widths) - 1)], np.float32)
        return np.sqrt(weights / weights.sum()).repeat(self.encoder_widths)

    def project(self, features: np.ndarray) -> np.ndarray:
        """Return a unit vector for each row of `features`."""
        return self.project_offsets(normalize_encoders(features, self.encoder_widths) - self.centre)

    def project_offsets(self, offsets: np.ndarray) -> np.ndarray:
        """Return a unit vector for each row of `offsets`, which are already centred."""
        return normalize_encoders(offsets, self.encoder_widths) * self.column_scales

    def compute_distance_scales(self, generic_variances: Sequence[float]) -> np.ndarray:
        """Return the factor of each column that puts unrelated photos at a mean squared distance of 1 from their mean.

        Args:
            generic_variances: For each encoder, the total variance of the unit features of unrelated photos.
        """
        return (self.column_scales / np.sqrt(generic_variances).repeat(self.encoder_widths)).astype(np.float32)


def normalize_encoders(features: np.ndarray, encoder_widths: Sequence[int]) -> np.ndarray:
    """Scale the columns of each encoder to unit length."""
    blocks = np.split(features.astype(np.float32, copy=False), np.cumsum(encoder_widths)[:-1], axis=1)
    return np.hstack([l2_normalize(block) for block in blocks])
