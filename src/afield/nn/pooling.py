"""Pooling of a feature map (B, C, H, W) to a vector (B, C): GeM, and the baselines MAC, SPoC and R-MAC.

Radenović, Tolias and Chum, TPAMI 2018. None of these normalizes its result.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

EPSILON = 1e-6
RMAC_OVERLAP = 0.4


def compute_generalized_mean(values: Tensor, p: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Compute in float32, since 41³ overflows float16, and relative to the maximum, so that no `p` overflows."""
    values = values.float().clamp(min=EPSILON)
    maximum = values.amax(dims, keepdim=True).detach()
    return ((values / maximum).pow(p).mean(dims, keepdim=True).pow(1 / p) * maximum).squeeze(dims)


class GeM(nn.Module):
    """Generalized-mean pooling.

    Args:
        p: The initial exponent. 1 is average pooling, and a large value approaches max pooling.
        channels: The number of exponents: 1 for a shared one, or the channel count.
        learn: Whether `p` is trained.
    """

    def __init__(self, p: float = 3.0, channels: int = 1, learn: bool = True) -> None:
        super().__init__()
        self.p = nn.Parameter(torch.full((channels,), float(p)), requires_grad=learn)

    def forward(self, feature_map: Tensor) -> Tensor:
        return compute_generalized_mean(feature_map, self.p[:, None, None], (2, 3))


class MAC(nn.Module):
    """Max pooling."""

    def forward(self, feature_map: Tensor) -> Tensor:
        return feature_map.amax((2, 3))


class SPoC(nn.Module):
    """Average pooling."""

    def forward(self, feature_map: Tensor) -> Tensor:
        return feature_map.mean((2, 3))


class RMAC(nn.Module):
    """The sum of L2-normalized MAC vectors over overlapping square regions at `levels` scales."""

    def __init__(self, levels: int = 3) -> None:
        super().__init__()
        self.levels = levels

    def forward(self, feature_map: Tensor) -> Tensor:
        regions = list_rmac_regions(int(feature_map.shape[2]), int(feature_map.shape[3]), self.levels)
        maxima = [feature_map[:, :, top : top + side, left : left + side].amax((2, 3)) for top, left, side in regions]
        return F.normalize(torch.stack(maxima).float(), dim=2).sum(0)


def list_rmac_regions(height: int, width: int, levels: int) -> list[tuple[int, int, int]]:
    """Return the top, left and side of each R-MAC region."""

    def list_offsets(length: int, side: int) -> list[int]:
        step_count = max(1, round((length - side) / ((1 - RMAC_OVERLAP) * side))) if length > side else 0
        return [math.floor((length - side) * step / max(step_count, 1)) for step in range(step_count + 1)]

    sides = [max(1, 2 * min(height, width) // (level + 1)) for level in range(1, levels + 1)]
    return [
        (top, left, side) for side in sides for top in list_offsets(height, side) for left in list_offsets(width, side)
    ]
