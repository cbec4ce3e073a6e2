import numpy as np
import pytest
import torch

from afield import AfieldError, nn


@pytest.mark.parametrize(("grid", "shuffles", "min_distance"), [(2, 23, 2), (3, 30, 6), (4, 50, 11)])
def test_permutations_are_far_apart(grid, shuffles, min_distance):
    table = nn.permutations(grid, shuffles)
    distances = (table[:, None] != table).sum(2)[np.triu_indices(shuffles + 1, 1)]
    assert table[0].tolist() == list(range(grid * grid))
    assert (np.sort(table) == table[0]).all()
    assert distances.min() >= min_distance


def test_too_many_permutations():
    with pytest.raises(AfieldError, match="1 to 23"):
        nn.permutations(2, 24)


def test_tiles_follow_the_permutation():
    tiles = torch.arange(9.0).view(1, 1, 3, 3).repeat_interleave(2, 2).repeat_interleave(2, 3).expand(2, 3, 6, 6)
    shuffled = nn.Puzzle().shuffle(tiles, torch.tensor([0, 5]))
    assert torch.equal(shuffled[0], tiles[0])
    assert shuffled[1, 0, ::2, ::2].flatten().tolist() == nn.permutations()[5].tolist()


def test_tiles_are_whole_patches():
    patches = torch.arange(49.0).view(1, 1, 7, 7).repeat_interleave(4, 2).repeat_interleave(4, 3).expand(1, 3, 28, 28)
    cells = nn.Puzzle(patch=4).shuffle(patches, torch.tensor([1]))[0, 0].unfold(0, 4, 4).unfold(1, 4, 4).reshape(49, 16)
    assert (cells == cells[:, :1]).all()
    assert sorted(cells[:, 0].tolist()) == list(range(49)) != cells[:, 0].tolist()


def test_fractions_of_shuffled_images_and_grey_tiles():
    red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1).expand(4000, 3, 3, 3)
    images, labels = nn.Puzzle(shuffled_share=0.3)(red, np.random.default_rng(0))
    assert (labels > 0).float().mean() == pytest.approx(0.3, abs=0.02)
    assert (images[:, 1] > 0).float().mean() == pytest.approx(0.1, abs=0.01)
    assert labels.max() == 30
