"""Anomaly distances of patch features, against a memory of normal patches.

The method follows PatchCore (Roth et al., CVPR 2022) and AnomalyDINO (Damm et al., WACV 2025). Departures:
- The memory holds k-means centroids and not a coreset. A coreset selects outliers first, so a defect in the training
  set would enter it.
- A patch's distance averages that to its nearest fine centroids and that to its nearest coarse one. The second is
  large for a patch that is rare in the training set.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

NEIGHBOUR_COUNT = 3  # so that a single centroid of outliers does not make a patch normal
PEAK_FRACTION = 0.01  # the most distant patches of an image, which give its distance
MEAN_WEIGHT = 0.2  # of the image's mean distance, which detects a change of the whole surface
DESCRIPTOR_SHARPNESS = 16  # a patch 10% nearer than the most distant one has a fifth of its weight
MIN_DISTANCE = 1e-3  # keeps the logarithm finite


class PatchScorer(nn.Module):
    """Computes the features of a one-class model. The centroids are inputs, so one compilation serves every model."""

    def forward(self, pooled: Tensor, patches: Tensor, fine_centroids: Tensor, coarse_centroids: Tensor) -> Tensor:
        """Return (B, C + D + 1 + N): the unit defect descriptor, the unit `pooled`, the distance, the patch distances.

        Args:
            pooled: Pooled features (B, D).
            patches: Patch features (B, N, C).
            fine_centroids: Centroids of unit patch features (F, C), with F at least `NEIGHBOUR_COUNT`.
            coarse_centroids: Fewer such centroids.
        """
        patches = F.normalize(patches, dim=2)
        fine_distances, fine_rows = _compute_distances(patches, fine_centroids).topk(NEIGHBOUR_COUNT, largest=False)
        coarse_distances = _compute_distances(patches, coarse_centroids).amin(2)
        distances = (_take_root(fine_distances).mean(2) + _take_root(coarse_distances)) / 2

        weights = torch.softmax(DESCRIPTOR_SHARPNESS * distances.log(), dim=1)
        residuals = patches - fine_centroids[fine_rows[:, :, 0]]
        defect_descriptors = F.normalize((weights[:, :, None] * residuals).sum(1), dim=1)

        distances = (1 - MEAN_WEIGHT) * distances + MEAN_WEIGHT * distances.mean(1, keepdim=True)
        peaks = distances.topk(max(1, round(PEAK_FRACTION * patches.shape[1]))).values.mean(1, keepdim=True)
        return torch.cat([defect_descriptors, F.normalize(pooled, dim=1), peaks, distances], dim=1)


def _compute_distances(unit_patches: Tensor, centroids: Tensor) -> Tensor:
    """Return squared Euclidean distances (B, N, centroids)."""
    return F.linear(unit_patches, -2 * centroids, 1 + centroids.square().sum(1))


def _take_root(squared_distances: Tensor) -> Tensor:
    return squared_distances.clamp(min=MIN_DISTANCE**2).sqrt()
