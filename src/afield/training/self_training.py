"""Supervised fine-tuning, with self-training on class-balanced pseudo-labels if there is a target.

Each domain has its own forward pass, so BatchNorm normalizes it with its own statistics.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from afield.algorithms.adaptation import BALANCE_TEMPERATURE, balance_scores
from afield.backbones.backbone import Backbone
from afield.training.batch_norm import estimate_statistics, sample_statistics_rows
from afield.training.loading import ImageLoader
from afield.training.method import Losses, Method, ParameterGroup
from afield.training.transforms import Augmentation, copy_to_device

SELECTED_FRACTIONS = 0.5, 0.7, 0.85  # of each predicted class in each round: later pseudo-labels are more accurate
LABEL_SMOOTHING = 0.1  # bounds the logits, so that a wrong pseudo-label does not become certain
HEAD_RATE = 4.0  # the classifier starts from zero, and the backbone from pretrained weights
BALANCE_STRENGTH = 0.5  # without it, self-training amplifies the most frequently predicted class
LOGIT_TEMPERATURE = 0.5  # offsets the underconfidence that label smoothing causes


class LabelledBatch(NamedTuple):
    images: Tensor
    labels: Tensor


@dataclass(frozen=True)
class SelfTrainingData:
    source: ImageLoader
    labels: np.ndarray
    target: ImageLoader | None
    augmentation: Augmentation


class SelfTraining(Method[dict[str, LabelledBatch]]):
    """Its schedule has at most one round for each of `SELECTED_FRACTIONS`."""

    pseudo_labels: Tensor
    target_weights: Tensor

    def __init__(self, backbone: Backbone, classifier: nn.Linear, data: SelfTrainingData) -> None:
        super().__init__()
        self.backbone, self.classifier, self.data = backbone, classifier, data
        self.source_weights = 1 / np.bincount(data.labels)[data.labels]
        self.register_buffer("pseudo_labels", torch.zeros(len(data.target or ()), dtype=torch.long))
        self.register_buffer("target_weights", torch.zeros(len(data.target or ())))

    def get_parameter_groups(self) -> list[ParameterGroup]:
        return [ParameterGroup(self.classifier, HEAD_RATE)]

    def prepare_round(self, round_index: int, rng: np.random.Generator) -> None:
        if self.data.target:
            self.finalize(rng)
            labels, weights = select_pseudo_labels(
                self.compute_logits(self.data.target), SELECTED_FRACTIONS[round_index]
            )
            self.pseudo_labels.copy_(torch.from_numpy(labels))
            self.target_weights.copy_(torch.from_numpy(weights))

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> dict[str, LabelledBatch]:
        domains = {"class_loss": (self.data.source, self.data.labels, self.source_weights)}
        if self.data.target:
            labels, weights = self.pseudo_labels.cpu().numpy(), self.target_weights.cpu().double().numpy()
            domains["pseudo_label_loss"] = self.data.target, labels, weights
        batch = {}
        for name, (loader, labels, weights) in domains.items():
            rows = rng.choice(len(loader), max(2, batch_size // len(domains)), p=weights / weights.sum())
            images = self.data.augmentation(loader.load_batch(rows, self.device), rng)
            batch[name] = LabelledBatch(images, copy_to_device(labels[rows], self.device))
        return batch

    def forward(self, batch: dict[str, LabelledBatch]) -> Losses:
        return {
            name: F.cross_entropy(self.classifier(self.backbone(images)), labels, label_smoothing=LABEL_SMOOTHING)
            for name, (images, labels) in batch.items()
        }

    def finalize(self, rng: np.random.Generator) -> None:
        """Estimate the BatchNorm statistics on unaugmented images, of the target if there is one."""
        loader = self.data.target or self.data.source
        estimate_statistics(
            self.backbone, loader.iterate_batches(sample_statistics_rows(len(loader), rng), self.device)
        )

    @torch.no_grad()
    def compute_logits(self, loader: ImageLoader) -> np.ndarray:
        batches = loader.iterate_batches(np.arange(len(loader)), self.device)
        return torch.cat([self.classifier(self.backbone(images)) for images in batches]).float().cpu().numpy()


def select_pseudo_labels(logits: np.ndarray, fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the class of each row, and a sampling weight that is positive for the most confident `fraction` of it.

    The weights of a class sum to about the square root of its size, between proportional and uniform sampling.
    """
    scores = logits * (BALANCE_TEMPERATURE / LOGIT_TEMPERATURE)
    scores = balance_scores(scores, np.ones(len(logits), np.float32), BALANCE_STRENGTH)
    labels, margins = scores.argmax(1), np.diff(np.sort(scores)[:, -2:])[:, 0]
    is_same_class = labels[:, None] == labels
    class_sizes, ranks = is_same_class.sum(1), (is_same_class & (margins > margins[:, None])).sum(1)
    return labels, (ranks < fraction * class_sizes) / np.sqrt(class_sizes)
