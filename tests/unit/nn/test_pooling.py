import pytest
import torch

from afield import nn

MAP = torch.tensor([[[[1.0, 2.0], [3.0, -4.0]]]])


def test_gem_between_the_mean_and_the_maximum():
    assert nn.GeM(1)(MAP).item() == pytest.approx(1.5)
    assert nn.GeM(3)(MAP).item() == pytest.approx(9 ** (1 / 3))
    assert nn.GeM(1000)(MAP).item() == pytest.approx(nn.MAC()(MAP).item(), rel=0.01)
    assert nn.SPoC()(MAP).item() == 0.5


def test_gem_in_half_precision_and_on_a_dead_channel():
    features = torch.tensor([50.0, 0.0], dtype=torch.half).view(1, 2, 1, 1).expand(1, 2, 3, 3)
    pool = nn.GeM(channels=2)
    (pooled := pool(features)).sum().backward()
    assert pooled[0].tolist() == pytest.approx([50, 0], abs=1e-4)
    assert pool.p.grad.shape == (2,) and pool.p.grad.isfinite().all()


def test_rmac_on_a_square_map_has_fourteen_regions():
    assert nn.RMAC()(torch.ones(1, 4, 12, 12))[0].tolist() == pytest.approx([14 * 0.5] * 4)
