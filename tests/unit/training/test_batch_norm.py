import numpy as np
import pytest
import torch
from torch import nn

from afield.training.batch_norm import estimate_statistics, sample_statistics_rows


class FrozenBatchNorm(nn.BatchNorm1d):
    def train(self, mode=True):
        return super().train(False)


def test_statistics_are_the_mean_over_batches_without_dropout_and_frozen_layers_keep_theirs():
    frozen, trainable = FrozenBatchNorm(1), nn.BatchNorm1d(1)
    module = nn.Sequential(frozen, nn.Dropout(0.9), trainable)
    estimate_statistics(module, [torch.tensor([[0.0], [2.0]]), torch.tensor([[3.0], [7.0]])])
    assert trainable.running_mean.item() == pytest.approx((1 + 5) / 2, abs=1e-3)
    assert trainable.running_var.item() == pytest.approx((2 + 8) / 2, abs=1e-3)
    assert (frozen.running_mean.item(), frozen.running_var.item()) == (0, 1)
    assert trainable.momentum == 0.1 and not trainable.training


def test_a_single_row_is_repeated():
    assert sample_statistics_rows(1, np.random.default_rng(0)).tolist() == [0, 0]
