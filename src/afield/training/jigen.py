"""JiGen: Carlucci, D'Innocente, Bucci, Caputo and Tommasi, CVPR 2019.

One backbone feeds a class head and a puzzle head. Departures from the paper:
- The permutations start from the identity, so no shuffle is nearly ordered.
- Colour jitter is one affine map of the colours, clipped once, with the hue rotated in YIQ space.
- Each batch is sampled independently, so an epoch is a number of steps and not one pass.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from afield.backbones.backbone import Backbone
from afield.nn.losses import compute_entropy, compute_masked_mean
from afield.training.loading import ImageBatch, TrainingData
from afield.training.method import Losses, Method, ParameterGroup

MAX_VALIDATION_PUZZLES = 256  # their accuracy is only logged


@dataclass(frozen=True, kw_only=True)
class LossWeights:
    alpha: float  # of the puzzle loss on the source
    target_alpha: float  # of the puzzle loss on the target
    eta: float  # of the entropy loss on the target


class JiGen(Method[ImageBatch]):
    """`head_rate` is the factor on the learning rate of both heads."""

    def __init__(
        self, backbone: Backbone, classifier: nn.Module, data: TrainingData, weights: LossWeights, head_rate: float
    ) -> None:
        super().__init__()
        self.backbone, self.classifier, self.puzzle_head = backbone, classifier, data.puzzle.head(backbone.width)
        self.data, self.weights, self.head_rate = data, weights, head_rate

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> ImageBatch:
        return self.data.sample_batch(batch_size, rng, self.device)

    def forward(self, batch: ImageBatch) -> Losses:
        features, permutations = self.backbone(batch.source.images), batch.source.permutation_indices
        class_losses = F.cross_entropy(self.classifier(features), batch.labels, reduction="none")
        losses = {"class_loss": compute_masked_mean(class_losses, permutations == 0)}
        if self.weights.alpha:
            losses["puzzle_loss"] = self.weights.alpha * F.cross_entropy(self.puzzle_head(features), permutations)
        if batch.target:
            features, permutations = self.backbone(batch.target.images), batch.target.permutation_indices
            puzzle_loss = F.cross_entropy(self.puzzle_head(features), permutations)
            entropy = compute_masked_mean(compute_entropy(self.classifier(features)), permutations == 0)
            losses["target_puzzle_loss"] = self.weights.target_alpha * puzzle_loss
            losses["entropy_loss"] = self.weights.eta * entropy
        return losses

    def get_parameter_groups(self) -> list[ParameterGroup]:
        return [ParameterGroup(head, self.head_rate) for head in (self.classifier, self.puzzle_head)]

    def compute_metrics(self) -> dict[str, float]:
        """The puzzle accuracy is on shuffled images only: with ordered ones, a constant head would score β."""
        rows, metrics = self.data.validation_rows, {}
        if len(rows):
            logits = [self.classifier(self.backbone(images)) for images in self._iterate_source(rows)]
            metrics["held_out"] = _compute_accuracy(logits, self.data.labels[rows])
        if len(rows) and self.weights.alpha:
            logits, expected = [], []
            for images in self._iterate_source(rows[:MAX_VALIDATION_PUZZLES]):
                expected.append(1 + torch.arange(len(images)) % self.data.puzzle.shuffles)
                logits.append(self.puzzle_head(self.backbone(self.data.puzzle.shuffle(images, expected[-1]))))
            metrics["puzzle_accuracy"] = _compute_accuracy(logits, torch.cat(expected).numpy())
        return metrics

    def _iterate_source(self, rows: np.ndarray) -> Iterator[Tensor]:
        return self.data.source.iterate_batches(rows, self.device)


def _compute_accuracy(logits: list[Tensor], expected: np.ndarray) -> float:
    return float(np.mean(torch.cat(logits).argmax(1).cpu().numpy() == expected))
