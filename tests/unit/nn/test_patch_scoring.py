import pytest
import torch

from afield.nn.patch_scoring import PatchScorer


def test_distances_and_descriptor():
    """The memory holds the x axis. One patch lies on it, and one at a right angle, a distance of √2 away."""
    centroids, patches = torch.tensor([[1.0, 0]] * 3), torch.tensor([[[5.0, 0], [0, 2]]])
    [features] = PatchScorer()(torch.tensor([[3.0, 4]]), patches, centroids, centroids[:1]).tolist()
    root = 2**0.5
    assert features == pytest.approx([-1 / root, 1 / root, 0.6, 0.8, 0.9 * root, 0.1 * root, 0.9 * root], abs=2e-3)
