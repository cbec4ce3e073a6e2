import math
from types import SimpleNamespace

import pytest
import torch

from afield import nn
from afield.training.jigen import JiGen, LossWeights
from afield.training.loading import ImageBatch, PuzzleBatch


def test_class_and_entropy_losses_cover_only_ordered_images():
    identity = torch.nn.Identity()
    identity.width = 2
    data = SimpleNamespace(puzzle=nn.Puzzle(shuffles=3))
    method = JiGen(identity, identity, data, LossWeights(alpha=0.7, target_alpha=0.5, eta=0.1), head_rate=1)
    for parameter in method.puzzle_head.parameters():
        torch.nn.init.zeros_(parameter)
    puzzles = PuzzleBatch(torch.tensor([[0.0, 0.0], [-50.0, 50.0]]), torch.tensor([0, 2]))
    batch = ImageBatch(puzzles, torch.tensor([0, 0]), puzzles)
    assert {name: loss.item() for name, loss in method(batch).items()} == pytest.approx(
        {
            "class_loss": math.log(2),
            "puzzle_loss": 0.7 * math.log(4),
            "target_puzzle_loss": 0.5 * math.log(4),
            "entropy_loss": 0.1 * math.log(2),
        }
    )
    all_shuffled = puzzles._replace(permutation_indices=torch.tensor([1, 2]))
    assert method(batch._replace(source=all_shuffled))["class_loss"] == 0
