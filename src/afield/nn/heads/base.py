"""The interface of a head."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn


class Head(nn.Module, ABC):
    """Maps features (B, D) to class logits (B, K) and unknown scores (B,) from 0 to 1.

    A model stores a head as arrays and a `head_type`, from which `registry.build_head` builds the module.
    """

    @abstractmethod
    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]: ...

    @torch.no_grad()
    def score_array(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs of `forward` as arrays."""
        logits, unknown_scores = self(torch.tensor(features, dtype=torch.float32))
        return logits.numpy(), unknown_scores.numpy()
