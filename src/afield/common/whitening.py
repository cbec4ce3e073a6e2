"""PCA whitening and learned whitening (Lw): y = L2(P (L2(f) − μ)). Radenović, Tolias and Chum, TPAMI 2018.

Departure from the paper: the scatter matrix is shrunk toward a multiple of the identity, since with few pairs a tiny
ridge amplifies noise. As in the authors' code, Lw's rotation comes from the total scatter.
"""

from typing import NamedTuple

import numpy as np

from afield.common.head_functions import apply_whitening
from afield.common.vectors import (
    CHUNK_ROWS,
    compute_inverse_sqrt,
    compute_ridge,
    compute_scatter_matrix,
    l2_normalize,
)


class WhiteningArrays(NamedTuple):
    """The float32 arrays μ (D,) and P (output dimensions, D). The field names are part of the stored format."""

    mean: np.ndarray
    projection: np.ndarray

    def transform_features(self, features: np.ndarray) -> np.ndarray:
        """Return a unit descriptor for each row of `features`."""
        return apply_whitening(np, self.mean, self.projection, features.astype(np.float32, copy=False))


def fit_pca_whitening(features: np.ndarray, shrinkage: float = 0.5, dimensions: int | None = None) -> WhiteningArrays:
    """See `afield.nn.pca_whitening`."""
    vectors = l2_normalize(features.astype(np.float32))
    mean = vectors.mean(0, dtype=np.float64)
    projection = compute_inverse_sqrt(compute_scatter_matrix(vectors, mean), shrinkage)
    return WhiteningArrays(mean.astype(np.float32), projection[:dimensions].astype(np.float32))


def fit_learned_whitening(
    features: np.ndarray, pairs: np.ndarray, shrinkage: float = 0.5, dimensions: int | None = None, rotate: bool = True
) -> WhiteningArrays:
    """See `afield.nn.learned_whitening`.

    The rotation sorts the components by variance. It takes most of the time and changes no similarity, so without
    `rotate` and `dimensions` it is skipped.
    """
    from scipy.linalg import cholesky, lapack

    vectors = l2_normalize(features.astype(np.float32))
    mean = vectors.mean(0, dtype=np.float64)
    pair_scatter = np.zeros((vectors.shape[1],) * 2)
    for chunk in np.split(pairs, range(CHUNK_ROWS, len(pairs), CHUNK_ROWS)):
        pair_scatter += compute_scatter_matrix(vectors[chunk[:, 0]] - vectors[chunk[:, 1]], 0) * len(chunk) / len(pairs)
    pair_scatter[np.diag_indices_from(pair_scatter)] += compute_ridge(pair_scatter, shrinkage)
    projection = lapack.dtrtri(cholesky(pair_scatter, lower=True), lower=True)[0]
    if rotate or dimensions:
        rotation = np.linalg.eigh(projection @ compute_scatter_matrix(vectors, mean) @ projection.T)[1][:, ::-1]
        projection = (rotation.T @ projection)[:dimensions]
    return WhiteningArrays(mean.astype(np.float32), projection.astype(np.float32))
