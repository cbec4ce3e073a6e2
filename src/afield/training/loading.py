"""Training batches from images that are decoded once and cached on the training device."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from afield.backbones.backbone import convert_pixels
from afield.backbones.spec import BackboneSpec
from afield.common.concurrency import parallel_map
from afield.data.decoding import decode_image
from afield.data.sources import UnlabelledImages
from afield.nn.jigsaw import Puzzle
from afield.training.transforms import Augmentation, copy_to_device

MAX_CACHE_BYTES = 2 * 2**30  # for each set of images; the others are decoded again at each use
GPU_CACHE_FRACTION = 1 / 8  # of the device memory, for each set of images, so that activations keep most of it
EVALUATION_BATCH_SIZE = 64


class ImageLoader:
    """Loads rows of `images` as square float batches (B, 3, size, size) with values from 0 to 1."""

    def __init__(self, images: UnlabelledImages, spec: BackboneSpec) -> None:
        self.images = images
        self.size = max(1, round(spec.size / spec.patch_size)) * spec.patch_size
        self._cached_pixels: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.images)

    def load_batch(self, rows: np.ndarray, device: torch.device) -> Tensor:
        row_list = rows.tolist()
        decoded = self._decode_rows([row for row in dict.fromkeys(row_list) if row not in self._cached_pixels], device)
        pixels = ChainMap(decoded, self._cached_pixels)
        return convert_pixels(torch.stack([pixels[row] for row in row_list]))

    def iterate_batches(self, rows: np.ndarray, device: torch.device) -> Iterator[Tensor]:
        """Yield `rows` in order, in batches of nearly equal size, so that no batch is too small for BatchNorm."""
        for batch_rows in np.array_split(rows, -(-len(rows) // EVALUATION_BATCH_SIZE)):
            yield self.load_batch(batch_rows, device)

    def _decode_rows(self, rows: list[int], device: torch.device) -> dict[int, Tensor]:
        def decode_row(row: int) -> np.ndarray:
            return np.asarray(decode_image(self.images.items[row], lambda _: (self.size, self.size)))

        if not rows:
            return {}
        pixels = copy_to_device(np.stack(list(parallel_map(decode_row, rows))), device)
        decoded = dict(zip(rows, pixels))
        if (len(self._cached_pixels) + len(rows)) * pixels[0].nbytes <= _get_cache_limit(device):
            self._cached_pixels |= decoded
        return decoded


class PuzzleBatch(NamedTuple):
    images: Tensor
    permutation_indices: Tensor  # 0 for an ordered image


class ImageBatch(NamedTuple):
    source: PuzzleBatch
    labels: Tensor
    target: PuzzleBatch | None


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """The images of JiGen and OSBP, and their transforms. Only the source has labels."""

    source: ImageLoader
    labels: np.ndarray
    training_rows: np.ndarray
    validation_rows: np.ndarray
    target: ImageLoader | None
    augmentation: Augmentation
    puzzle: Puzzle

    def sample_batch(self, batch_size: int, rng: np.random.Generator, device: torch.device) -> ImageBatch:
        """Sample `batch_size` source images and, if there is a target, as many target images."""

        def load_puzzles(loader: ImageLoader, rows: np.ndarray) -> PuzzleBatch:
            return PuzzleBatch(*self.puzzle(self.augmentation(loader.load_batch(rows, device), rng), rng))

        rows = self.training_rows[sample_rows(len(self.training_rows), batch_size, rng)]
        source = load_puzzles(self.source, rows)
        target = load_puzzles(self.target, sample_rows(len(self.target), batch_size, rng)) if self.target else None
        return ImageBatch(source, copy_to_device(self.labels[rows], device), target)


def sample_rows(row_count: int, sample_size: int, rng: np.random.Generator) -> np.ndarray:
    """Sample row indices, with replacement only if `sample_size` exceeds `row_count`."""
    return rng.choice(row_count, sample_size, replace=sample_size > row_count)


def _get_cache_limit(device: torch.device) -> float:
    if device.type == "cuda":
        return GPU_CACHE_FRACTION * torch.cuda.get_device_properties(device).total_memory
    return MAX_CACHE_BYTES
