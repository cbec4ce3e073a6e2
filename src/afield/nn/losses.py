"""The losses of JiGen, OSBP and GeM, and gradient reversal."""

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx
from torch.nn import functional as F


class _NegateGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: FunctionCtx, values: Tensor) -> Tensor:
        return values.view_as(values)

    @staticmethod
    def backward(context: FunctionCtx, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return -gradient


class GradientReversal(nn.Module):
    """The identity in the forward pass. The backward pass negates the gradient."""

    def forward(self, values: Tensor) -> Tensor:
        return _NegateGradient.apply(values)


def boundary_loss(logits: Tensor, t: float = 0.5) -> Tensor:
    """Compute OSBP's adversarial loss −t ln u − (1 − t) ln(1 − u) for each image.

    Args:
        logits: K + 1 outputs for each image (B, K + 1). The softmax probability of the last one is u.
        t: The boundary.
    """
    unknown_logits = logits[:, -1].float() - logits[:, :-1].float().logsumexp(1)
    return F.binary_cross_entropy_with_logits(unknown_logits, torch.full_like(unknown_logits, t), reduction="none")


class ContrastiveLoss(nn.Module):
    """The sum over pairs at distance d of d²/2 for a match, and of max(0, τ − d)²/2 otherwise.

    Args:
        margin: The margin τ.
    """

    def __init__(self, margin: float = 0.7) -> None:
        super().__init__()
        self.margin = margin

    def forward(self, first: Tensor, second: Tensor, matching: Tensor) -> Tensor:
        """Compute the loss of unit descriptors `first` and `second` (..., D) and the boolean mask `matching` (...)."""
        distance = F.pairwise_distance(first, second)
        return torch.where(matching, distance, (self.margin - distance).clamp(min=0)).square().sum() / 2


def compute_entropy(logits: Tensor) -> Tensor:
    log_probabilities = logits.float().log_softmax(1)
    return -(log_probabilities.exp() * log_probabilities).sum(1)


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is true, or zero if it is all false."""
    return (values * mask).sum() / mask.sum().clamp(min=1)
