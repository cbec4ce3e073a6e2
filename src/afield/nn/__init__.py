"""The building blocks of the three methods, as ordinary PyTorch modules and functions."""

from afield.nn.heads.boundary import BoundaryHead
from afield.nn.jigsaw import Puzzle, permutations
from afield.nn.losses import ContrastiveLoss, GradientReversal, boundary_loss
from afield.nn.negatives import hard_negatives
from afield.nn.pooling import MAC, RMAC, GeM, SPoC
from afield.nn.whitening import Whitening, learned_whitening, pca_whitening

__all__ = [
    "MAC",
    "RMAC",
    "BoundaryHead",
    "ContrastiveLoss",
    "GeM",
    "GradientReversal",
    "Puzzle",
    "SPoC",
    "Whitening",
    "boundary_loss",
    "hard_negatives",
    "learned_whitening",
    "pca_whitening",
    "permutations",
]
