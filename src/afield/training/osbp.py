"""OSBP: Saito, Yamamoto, Ushiku and Harada, ECCV 2018.

A generator feeds a classifier with K + 1 outputs, the last for "unknown". On target images the classifier moves
the unknown probability u toward the boundary t, and the generator moves it away. Departures from the paper:
- The adversarial loss is computed from logits, which gives the same value and cannot take the logarithm of zero.
- On a frozen backbone each image is embedded once, so there is no augmentation.
- When the backbone trains, the final BatchNorm statistics are estimated on unaugmented target images.
- JiGen's puzzle can be added as one more loss. The other two losses then cover ordered images only.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from afield.backbones.backbone import Backbone
from afield.nn.heads.boundary import BoundaryHead
from afield.nn.losses import GradientReversal, boundary_loss, compute_masked_mean
from afield.training.batch_norm import estimate_statistics, sample_statistics_rows
from afield.training.loading import ImageBatch, TrainingData, sample_rows
from afield.training.method import Losses, Method, ParameterGroup
from afield.training.transforms import copy_to_device


class FeatureBatch(NamedTuple):
    source: Tensor
    labels: Tensor
    target: Tensor


def compute_osbp_losses(head: BoundaryHead, batch: FeatureBatch, boundary: float) -> tuple[Tensor, Tensor]:
    """Return L_s and L_adv for each image. The passes are separate, so BatchNorm normalizes each domain by itself."""
    class_losses = F.cross_entropy(head.classifier(head.generator(batch.source)), batch.labels, reduction="none")
    target_logits = head.classifier(GradientReversal()(head.generator(batch.target)))
    return class_losses, boundary_loss(target_logits, boundary)


class OSBPOnFeatures(Method[FeatureBatch]):
    """The backbone is frozen, and `source` and `target` are its features."""

    trains_backbone = False

    def __init__(
        self, head: BoundaryHead, boundary: float, source: np.ndarray, labels: np.ndarray, target: np.ndarray
    ) -> None:
        super().__init__()
        self.head, self.boundary = head, boundary
        self.source, self.labels, self.target = source, labels.astype(np.int64), target

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> FeatureBatch:
        source_rows, target_rows = (sample_rows(len(rows), batch_size, rng) for rows in (self.source, self.target))
        arrays = self.source[source_rows], self.labels[source_rows], self.target[target_rows]
        return FeatureBatch(*(copy_to_device(array, self.device) for array in arrays))

    def forward(self, batch: FeatureBatch) -> Losses:
        class_losses, boundary_losses = compute_osbp_losses(self.head, batch, self.boundary)
        return {"class_loss": class_losses.mean(), "boundary_loss": boundary_losses.mean()}


class OSBPOnImages(Method[ImageBatch]):
    """The trainable layers of the backbone are part of the generator. `alpha` is the weight of the puzzle loss."""

    def __init__(
        self,
        backbone: Backbone,
        head: BoundaryHead,
        data: TrainingData,
        boundary: float,
        alpha: float,
        head_rate: float,
    ) -> None:
        super().__init__()
        self.backbone, self.head, self.puzzle_head = backbone, head, data.puzzle.head(backbone.width)
        self.data, self.boundary, self.alpha, self.head_rate = data, boundary, alpha, head_rate

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> ImageBatch:
        return self.data.sample_batch(batch_size, rng, self.device)

    def forward(self, batch: ImageBatch) -> Losses:
        source, labels, target = batch
        assert target is not None
        features = FeatureBatch(self.backbone(source.images), labels, self.backbone(target.images))
        class_losses, boundary_losses = compute_osbp_losses(self.head, features, self.boundary)
        losses = {
            "class_loss": compute_masked_mean(class_losses, source.permutation_indices == 0),
            "boundary_loss": compute_masked_mean(boundary_losses, target.permutation_indices == 0),
        }
        if self.alpha:
            source_loss = F.cross_entropy(self.puzzle_head(features.source), source.permutation_indices)
            target_loss = F.cross_entropy(self.puzzle_head(features.target), target.permutation_indices)
            losses |= {"puzzle_loss": self.alpha * source_loss, "target_puzzle_loss": self.alpha * target_loss}
        return losses

    def get_parameter_groups(self) -> list[ParameterGroup]:
        return [ParameterGroup(head, self.head_rate) for head in (self.head, self.puzzle_head)]

    def finalize(self, rng: np.random.Generator) -> None:
        assert self.data.target is not None
        batches = self.data.target.iterate_batches(sample_statistics_rows(len(self.data.target), rng), self.device)
        estimate_statistics(nn.Sequential(self.backbone, self.head.generator), batches)
