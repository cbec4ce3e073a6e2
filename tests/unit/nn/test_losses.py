import math

import pytest
import torch

from afield import nn


def test_the_boundary_loss():
    logits = torch.tensor([[0.0, 0.0, 0.0], [0.0, 0.0, 1000.0]])
    assert nn.boundary_loss(logits, 0.25)[0].item() == pytest.approx(-0.25 * math.log(1 / 3) - 0.75 * math.log(2 / 3))
    assert nn.boundary_loss(logits).isfinite().all()


def test_the_contrastive_loss():
    first, second = torch.zeros(3, 2), torch.tensor([[0.6, 0.0], [0.0, 0.3], [1.0, 0.0]])
    loss = nn.ContrastiveLoss(0.7)(first, second, torch.tensor([True, False, False]))
    assert loss.item() == pytest.approx(0.18 + 0.08, abs=1e-4)
