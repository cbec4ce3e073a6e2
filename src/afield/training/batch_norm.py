"""BatchNorm statistics from the target domain (AdaBN: Li, Wang, Shi, Liu and Hou, 2016)."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

MAX_SAMPLE_SIZE = 1024  # the standard error of a mean is then 3% of the standard deviation
BATCH_NORM_TYPES = nn.BatchNorm1d, nn.BatchNorm2d


def sample_statistics_rows(row_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return shuffled rows for `estimate_statistics`. A single row is repeated, since BatchNorm needs two."""
    return np.resize(rng.permutation(row_count), np.clip(row_count, 2, MAX_SAMPLE_SIZE))


@torch.no_grad()
def estimate_statistics(module: nn.Module, batches: Iterable[Tensor]) -> None:
    """Replace the running statistics of the trainable BatchNorm layers with their mean over `batches`.

    Unlike in `torch.optim.swa_utils.update_bn`, frozen layers keep their statistics, and dropout is off, as it is
    at inference. `module` ends in evaluation mode.
    """
    layers = [layer for layer in module.train().modules() if isinstance(layer, BATCH_NORM_TYPES) and layer.training]
    momenta = [layer.momentum for layer in layers]
    module.eval()
    for batch_count, batch in enumerate(batches if layers else (), 1):
        for layer in layers:
            layer.training, layer.momentum = True, 1 / batch_count
        module(batch)
    for layer, momentum in zip(layers, momenta):
        layer.training, layer.momentum = False, momentum
