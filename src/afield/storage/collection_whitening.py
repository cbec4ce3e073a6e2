"""A whitening fitted on the indexed vectors, which suppresses what most of the collection has in common."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from afield.common.arrays import deserialize_arrays, serialize_arrays
from afield.common.vectors import l2_normalize

RANK = 128  # the remaining directions have nearly equal gains
SHRINKAGE = 4.0  # in mean eigenvalues. Less suppresses frequent objects; more leaves look-alikes too close


@dataclass(frozen=True)
class CollectionWhitening:
    """Centres vectors, attenuates their principal components and normalizes them."""

    mean: np.ndarray  # (D,)
    components: np.ndarray  # (D, rank)
    attenuations: np.ndarray  # (rank,): the fraction of each component that is removed

    @classmethod
    def fit(cls, sample: np.ndarray) -> Self:
        mean = sample.mean(0)
        centred = sample - mean
        eigenvalues, eigenvectors = np.linalg.eigh(centred.T @ centred)
        variances = eigenvalues[-RANK:].clip(0) + SHRINKAGE * eigenvalues.mean() + 1e-12
        return cls(mean, np.ascontiguousarray(eigenvectors[:, -RANK:]), 1 - np.sqrt(variances[0] / variances))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = deserialize_arrays(content)
        return cls(arrays["mean"], arrays["components"], arrays["attenuations"])

    def to_bytes(self) -> bytes:
        return serialize_arrays({"mean": self.mean, "components": self.components, "attenuations": self.attenuations})

    def transform(self, vectors: np.ndarray) -> np.ndarray:
        """Return whitened unit vectors of the same shape as `vectors` (…, D)."""
        centred = vectors.reshape(-1, len(self.mean)) - self.mean
        centred -= (centred @ self.components * self.attenuations) @ self.components.T
        return l2_normalize(centred).reshape(vectors.shape)
