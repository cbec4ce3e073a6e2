"""Jigsaw puzzles: the permutation table, and tile shuffling on whole batches."""

import itertools
import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from afield.common.errors import AfieldError

CANDIDATE_COUNT = 100_000  # sampled for grids above 3 × 3, which have too many permutations to enumerate
MAX_SHUFFLES = 1000  # each one costs a pass over all candidates
LUMA_WEIGHTS = 0.299, 0.587, 0.114  # ITU-R BT.601


@cache
def permutations(grid: int = 3, shuffles: int = 30) -> np.ndarray:
    """Select tile permutations greedily by their mean Hamming distance to those already selected.

    Many candidates tie on the mean, so the largest minimum distance breaks ties.

    Args:
        grid: The number of tiles along each side.
        shuffles: The number of permutations besides the identity.

    Returns:
        An integer array (shuffles + 1, grid²) whose first row is the identity.

    Raises:
        AfieldError: The grid does not have `shuffles` permutations, or `shuffles` exceeds 1,000.
    """
    tile_count, rng = grid * grid, np.random.default_rng(0)
    max_shuffles = min(math.factorial(tile_count) - 1, MAX_SHUFFLES)
    if not 1 <= shuffles <= max_shuffles:
        raise AfieldError(f"A {grid} × {grid} grid allows 1 to {max_shuffles} shuffles, not {shuffles}.")
    identity = np.arange(tile_count, dtype=np.uint8)
    if grid <= 3:
        enumerated = np.fromiter(itertools.chain.from_iterable(itertools.permutations(range(tile_count))), np.uint8)
        candidates = rng.permutation(enumerated.reshape(-1, tile_count))
    else:
        candidates = rng.permuted(np.tile(identity, (CANDIDATE_COUNT, 1)), axis=1)
    columns, selected = np.ascontiguousarray(candidates.T), [identity]
    total_distance = np.zeros(len(candidates), np.int32)
    min_distance = np.full(len(candidates), tile_count, np.int32)
    for _ in range(shuffles):
        distance = (columns != selected[-1][:, None]).sum(0, dtype=np.int32)
        total_distance, min_distance = total_distance + distance, np.minimum(min_distance, distance)
        priority = (total_distance * (tile_count + 1) + min_distance) * (min_distance > 0)
        selected.append(candidates[priority.argmax()])
    return np.array(selected, np.int64)


@dataclass(frozen=True)
class Puzzle:
    """JiGen's input transform. It runs on the device of its input, without waiting for it.

    Attributes:
        grid: The number of tiles along each side.
        shuffles: The number of permutations besides the identity.
        shuffled_share: The probability that an image is shuffled, 1 − β in the paper.
        grey_share: The probability that a tile is converted to greyscale.
        patch: The patch size of a ViT. Tiles consist of whole patches.
    """

    grid: int = 3
    shuffles: int = 30
    shuffled_share: float = 0.1
    grey_share: float = 0.1
    patch: int = 1

    def __call__(self, images: Tensor, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Shuffle a random subset of `images` (B, 3, H, W). Return them and their labels, which are 0 if ordered."""
        is_shuffled = random.random(len(images)) < self.shuffled_share
        labels = torch.from_numpy(random.integers(1, self.shuffles + 1, len(images)) * is_shuffled)
        is_grey = torch.from_numpy(random.random((len(images), self.grid, self.grid)) < self.grey_share)
        return self.shuffle(images, labels, is_grey), labels.to(images.device, non_blocking=images.is_cuda)

    def shuffle(self, images: Tensor, labels: Tensor, grey: Tensor | None = None) -> Tensor:
        """Return a copy of `images` with tile `permutations[label][i]` at position i.

        Args:
            images: Float images (B, 3, H, W). A remainder that the grid cannot divide stays as a border.
            labels: The permutation index of each image (B,). Pass it on the CPU to avoid a synchronization.
            grey: A mask (B, grid, grid) of the tiles to convert to greyscale.

        Raises:
            AfieldError: The images have fewer patches along a side than the grid has tiles.
        """

        def copy_indices(*indices: Tensor) -> tuple[Tensor, ...]:
            return tuple(index.contiguous().to(images.device, non_blocking=images.is_cuda) for index in indices)

        images, labels = images.clone(memory_format=torch.channels_last), labels.cpu()
        tiles = self._view_tiles(images)
        if grey is not None and grey.any():
            grey_indices = copy_indices(*grey.cpu().nonzero(as_tuple=True))
            red, green, blue = tiles[grey_indices].split(1, dim=-1)
            tiles[grey_indices] = LUMA_WEIGHTS[0] * red + LUMA_WEIGHTS[1] * green + LUMA_WEIGHTS[2] * blue
        if labels.any():
            rows = labels.nonzero()[:, 0]
            order = torch.from_numpy(permutations(self.grid, self.shuffles))[labels[rows]].unflatten(1, (self.grid, -1))
            rows, tile_rows, tile_columns = copy_indices(rows, order // self.grid, order % self.grid)
            tiles[rows] = tiles[rows[:, None, None], tile_rows, tile_columns]
        return images

    def head(self, width: int) -> nn.Linear:
        """Create the layer that predicts the permutation index from features of dimension `width`."""
        return nn.Linear(width, self.shuffles + 1)

    def _view_tiles(self, images: Tensor) -> Tensor:
        """Return a view (B, grid, grid, tile height, tile width, 3) of `images`."""
        region = images.permute(0, 2, 3, 1)
        for axis in 2, 1:
            patch_count = region.shape[axis] // self.patch
            if patch_count < self.grid:
                raise AfieldError(f"The images are too small for a {self.grid} × {self.grid} puzzle. Raise --size.")
            start = patch_count % self.grid // 2 * self.patch
            length = patch_count // self.grid * self.grid * self.patch
            region = region.narrow(axis, start, length).unflatten(axis, (self.grid, -1))
        return region.transpose(2, 3)
