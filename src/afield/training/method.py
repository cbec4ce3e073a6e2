"""The interface between a training method and the trainer."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

type Losses = dict[str, Tensor]


class ParameterGroup(NamedTuple):
    """Optimiser options for the parameters of `module`. A `weight_decay` of None is that of the schedule."""

    module: nn.Module
    learning_rate_factor: float
    weight_decay: float | None = None


class Method[Batch](nn.Module, ABC):
    """Maps a batch to named losses, which the trainer sums.

    `sample_batch` and `forward` should not read values back from the device: on a GPU, the host then prepares a
    step while the device runs the previous one.
    """

    trains_backbone = True  # if not, the steps are too short to gain from threads or mixed precision on a CPU

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> Batch:
        """Return a batch on `self.device`. It must depend only on `rng` and on the state of the module."""

    @abstractmethod
    def forward(self, batch: Batch) -> Losses: ...

    def get_parameter_groups(self) -> list[ParameterGroup]:
        """Return the submodules whose learning rate or weight decay differs from that of the schedule."""
        return []

    def prepare_round(self, round_index: int, rng: np.random.Generator) -> None:
        """Run before each round. Results belong in buffers, which checkpoints include."""

    def compute_metrics(self) -> dict[str, float]:
        """Evaluate on validation data, never on target labels. The metric `held_out` selects the weights."""
        return {}

    def finalize(self, rng: np.random.Generator) -> None:
        """Run once after training, with the selected weights."""
