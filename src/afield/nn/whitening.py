"""Whitening as a PyTorch module. `afield.common.whitening` has the method."""

import numpy as np
import torch
from torch import Tensor, nn

from afield.common.head_functions import apply_whitening
from afield.common.whitening import fit_learned_whitening, fit_pca_whitening


class Whitening(nn.Module):
    """Maps features (B, D) to unit descriptors, given `mean` (D,) and `projection` (output dimensions, D)."""

    mean: Tensor
    projection: Tensor

    def __init__(self, mean: np.ndarray, projection: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("projection", torch.tensor(projection, dtype=torch.float32))

    def forward(self, features: Tensor) -> Tensor:
        return apply_whitening(torch, self.mean, self.projection, features.float())

    def transform_array(self, features: np.ndarray) -> np.ndarray:
        return self(torch.tensor(features)).numpy()


def pca_whitening(features: np.ndarray, shrinkage: float = 0.5, dimensions: int | None = None) -> Whitening:
    """Fit PCA whitening.

    Args:
        features: An array of (N, D).
        shrinkage: The ridge added to every eigenvalue, as a multiple of their mean.
        dimensions: The number of leading components to keep, or None for all.
    """
    return Whitening(*fit_pca_whitening(features, shrinkage, dimensions))


def learned_whitening(
    features: np.ndarray, pairs: np.ndarray, shrinkage: float = 0.5, dimensions: int | None = None
) -> Whitening:
    """Fit learned whitening.

    Args:
        features: An array of (N, D).
        pairs: The row indices (P, 2) of matching images.
        shrinkage: The ridge added to every eigenvalue, as a multiple of their mean.
        dimensions: The number of leading components to keep, or None for all.
    """
    return Whitening(*fit_learned_whitening(features, pairs, shrinkage, dimensions))
