"""Siamese fine-tuning with the contrastive loss: Radenović, Tolias and Chum, TPAMI 2018.

Departures from the paper:
- Clusters come from verified pairs, unless the user requests structure from motion.
- The default recipe trains only the last blocks, on cached trunk outputs, and measures distances after whitening.
  Its positive is any image of the query's cluster, and its loss covers every pair in the batch, which gives more
  gradient terms for each forward pass.
- The loss is the mean over the tuples of a batch and not their sum. Adam is invariant to that scale.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import batched
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from afield.backbones.backbone import Backbone, convert_pixels
from afield.nn.losses import ContrastiveLoss
from afield.nn.negatives import hard_negatives
from afield.training.loading import MAX_CACHE_BYTES, sample_rows
from afield.training.method import Losses, Method, ParameterGroup
from afield.training.transforms import copy_to_device

MINING_BATCH_SIZE = 16


class _TailInput(NamedTuple):
    values: Tensor  # the output of the frozen trunk or, if there is none, the pixels
    image_shape: tuple[int, int]


def get_default_margin(width: int) -> float:
    """Interpolate the paper's margins for descriptors of dimension `width`."""
    return float(np.interp(width, (256, 512, 2048), (0.7, 0.75, 0.85)))


class Siamese(Method[Tensor]):
    """A batch is the rows (B, 2) of queries and their positives.

    Args:
        backbone: The network that both branches share.
        load_pixels: Returns the uint8 (H, W, 3) input of a row.
        clusters: The cluster of each row.
        pairs: The matching rows (P, 2). With None, all rows of a cluster match, and the loss covers every pair in
            a batch.
        margin: The margin τ of the contrastive loss.
        negative_count: The number of hard negatives for each query.
        projection: Maps features to unit descriptors, in place of L2 normalization.
    """

    negatives: Tensor

    def __init__(
        self,
        backbone: Backbone,
        load_pixels: Callable[[int], np.ndarray],
        clusters: np.ndarray,
        pairs: np.ndarray | None,
        margin: float,
        negative_count: int,
        projection: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.backbone, self.projection, self.loss = backbone, projection, ContrastiveLoss(margin)
        self.load_pixels, self.clusters, self.pairs = load_pixels, clusters, pairs
        negative_count = min(negative_count, len(np.unique(clusters)) - 1)
        self.register_buffer("negatives", torch.zeros(len(clusters), negative_count, dtype=torch.long))
        self._cached_inputs: dict[int, _TailInput] = {}
        self._cached_bytes = 0

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode: the paper freezes the BatchNorm statistics."""
        return super().train(False)

    def get_parameter_groups(self) -> list[ParameterGroup]:
        return [ParameterGroup(self.backbone.pool, 10.0, weight_decay=0.0)] if self.backbone.pool else []

    def prepare_round(self, round_index: int, rng: np.random.Generator) -> None:
        batches = batched(range(len(self.clusters)), MINING_BATCH_SIZE, strict=False)
        descriptors = torch.cat([self.extract_descriptors(rows) for rows in batches]).cpu().numpy()
        self.negatives.copy_(torch.from_numpy(hard_negatives(descriptors, self.clusters, self.negatives.shape[1])))

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> Tensor:
        if self.pairs is not None:
            pairs = rng.permuted(self.pairs[sample_rows(len(self.pairs), batch_size, rng)], axis=1)
        else:
            queries, rows = sample_rows(len(self.clusters), batch_size, rng), np.arange(len(self.clusters))
            matches = [np.flatnonzero((self.clusters == self.clusters[query]) & (rows != query)) for query in queries]
            pairs = np.column_stack([queries, [rng.choice(candidates) for candidates in matches]])
        return copy_to_device(pairs, self.device)

    def forward(self, batch: Tensor) -> Losses:
        tuples = torch.cat([batch, self.negatives[batch[:, 0]]], dim=1)
        rows, indices = tuples.unique(return_inverse=True)
        descriptors = self.extract_descriptors(rows.tolist())
        if self.pairs is not None:
            is_match = torch.arange(tuples.shape[1] - 1, device=self.device) == 0
            loss = self.loss(descriptors[indices[:, :1]], descriptors[indices[:, 1:]], is_match)
            return {"contrastive_loss": loss / len(tuples)}
        clusters = copy_to_device(self.clusters, self.device)[rows]
        first, second = torch.triu_indices(len(rows), len(rows), 1, device=self.device)
        is_match = clusters[first] == clusters[second]
        match_loss, non_match_loss = (
            self.loss(descriptors[first[mask]], descriptors[second[mask]], is_match[mask])
            for mask in (is_match, ~is_match)
        )
        return {"match_loss": match_loss / is_match.sum(), "non_match_loss": non_match_loss * 2 / len(rows)}

    def extract_descriptors(self, rows: Sequence[int]) -> Tensor:
        """Return unit descriptors. Images keep their aspect ratio, so each shape is a batch of its own."""
        inputs_by_shape, features_by_row = defaultdict[tuple[int, int], dict[int, Tensor]](dict), dict[int, Tensor]()
        for row in rows:
            values, image_shape = self._load_input(row)
            inputs_by_shape[image_shape][row] = values
        for image_shape, inputs in inputs_by_shape.items():
            values = torch.cat(list(inputs.values())).to(self.device)
            if self.backbone.has_trunk:
                features_by_row.update(zip(inputs, self.backbone.run_tail(values.float(), image_shape)))
            else:
                features_by_row.update(zip(inputs, self.backbone(convert_pixels(values))))
        features = torch.stack([features_by_row[row] for row in rows])
        with torch.autocast(features.device.type, enabled=False):
            return self.projection(features) if self.projection else F.normalize(features, dim=1)

    def _load_input(self, row: int) -> _TailInput:
        if row in self._cached_inputs:
            return self._cached_inputs[row]
        values = torch.tensor(self.load_pixels(row))[None]
        image_shape = values.shape[1], values.shape[2]
        if self.backbone.has_trunk:
            values = self.backbone.run_trunk(convert_pixels(values.to(self.device))).to("cpu", torch.bfloat16)
        if self._cached_bytes + values.nbytes <= MAX_CACHE_BYTES:
            self._cached_inputs[row] = _TailInput(values, image_shape)
            self._cached_bytes += values.nbytes
        return _TailInput(values, image_shape)
