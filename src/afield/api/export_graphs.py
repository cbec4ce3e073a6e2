"""The PyTorch modules that `export` converts. Each maps uint8 pixels (B, H, W, 3) to a model's outputs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from afield.backbones.backbone import Backbone, convert_pixels
from afield.classification.classifier import Classifier
from afield.classification.patch_memory import PatchMemory
from afield.common.progress import logger
from afield.inference.encoder import BackboneEncoder
from afield.nn.heads.prototype import NeighbourMemory
from afield.nn.heads.registry import build_head
from afield.nn.patch_scoring import PatchScorer
from afield.nn.whitening import Whitening
from afield.retrieval.search_model import SearchModel
from afield.storage.model_artifact import HeadWeights

MEMORY_ARRAY_NAMES = "keys", "slots", "values", "reach", "softness"
DISTILLATION_RIDGE = 0.1  # on unit descriptors


class SearchGraph(nn.Module):
    """A search model's backbone and whitening."""

    OUTPUT_NAMES = ("descriptor",)

    def __init__(self, model: SearchModel) -> None:
        super().__init__()
        self.backbone = model.encoder.build_backbone()
        self.whitening = Whitening(*model.whitening_arrays) if model.whitening_arrays else None

    def forward(self, pixels: Tensor) -> Tensor:
        """Return unit descriptors."""
        features = self.backbone.extract_multiscale_features(convert_pixels(pixels))[0]
        return self.whitening(features) if self.whitening else F.normalize(features, dim=1)


class BoundPatchScorer(nn.Module):
    """A `PatchScorer` with the centroids of one memory."""

    def __init__(self, memory: PatchMemory) -> None:
        super().__init__()
        self.scorer = PatchScorer()
        self.centroids = nn.ParameterList(map(torch.tensor, (memory.fine_centroids, memory.coarse_centroids)))

    def forward(self, pooled: Tensor, patch_map: Tensor) -> Tensor:
        """Score `patch_map` (B, C, h, w)."""
        return self.scorer(pooled, patch_map.flatten(2).transpose(1, 2), *self.centroids)


class ClassifierGraph(nn.Module):
    """A classifier's backbones, head and threshold. It takes the input of `select_input_encoder`."""

    OUTPUT_NAMES = "label", "confidence", "unknown_score", "nearest_class"

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.backbones = nn.ModuleList(encoder.build_backbone() for encoder in model.encoders)
        self.input_size = _get_square_size(select_input_encoder(model.encoders))
        head = remove_target_memory(model.get_head_weights())
        self.patch_scorer = BoundPatchScorer(PatchMemory.from_arrays(head.arrays)) if model.has_heatmaps else None
        self.head = build_head(head)
        self.threshold, self.unknown_index = model.threshold, len(model.classes)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the outputs in the order of `OUTPUT_NAMES`."""
        images = convert_pixels(pixels)
        features = torch.cat([self._extract_features(backbone, images) for backbone in self.backbones], dim=1)
        logits, unknown_scores = self.head(features)
        confidences, class_indices = logits.softmax(1).max(1)
        labels = class_indices.masked_fill(unknown_scores > self.threshold, self.unknown_index)
        return labels, confidences, unknown_scores, class_indices

    def _extract_features(self, backbone: nn.Module, images: Tensor) -> Tensor:
        assert isinstance(backbone, Backbone)
        if (size := backbone.spec.get_input_size((1, 1))) != self.input_size:
            images = F.interpolate(images, size, mode="bicubic", antialias=True).clamp(0, 1)
        pooled, patch_maps = backbone.extract_multiscale_features(images)
        return self.patch_scorer(pooled, patch_maps[0]) if self.patch_scorer else pooled


def select_input_encoder(encoders: Sequence[BackboneEncoder]) -> BackboneEncoder:
    """Return the encoder with the largest input. The graph downsamples that input for the others."""
    return max(encoders, key=_get_square_size)


def remove_target_memory(head: HeadWeights) -> HeadWeights:
    """Return `head` without per-image data.

    An adapted head of format version 1 stores a descriptor of each target image. Ridge regression on those
    descriptors distils their effect on the class similarities into the prototypes.
    """
    if head.head_type != "prototype" or "keys" not in head.arrays:
        return head
    logger.warning(
        "This model stores a descriptor of each target image. The export replaces them with class prototypes, so "
        "some predictions differ from `predict`. Fit the model again for an exact export."
    )
    descriptors, prototypes = head.arrays["keys"].astype(np.float32), head.arrays["prototypes"]
    similarities = descriptors @ prototypes.T.astype(np.float32)
    memory = NeighbourMemory(head.arrays)
    chunks = zip(torch.tensor(descriptors).split(1024), torch.tensor(similarities).split(1024))
    residuals = torch.cat([memory(*chunk) for chunk in chunks]).numpy() - similarities
    gram = descriptors.T @ descriptors + DISTILLATION_RIDGE * np.eye(descriptors.shape[1])
    arrays = {name: array for name, array in head.arrays.items() if name not in MEMORY_ARRAY_NAMES}
    arrays["prototypes"] = prototypes + np.linalg.solve(gram, descriptors.T @ residuals).T
    return HeadWeights(head.head_type, arrays)


def _get_square_size(encoder: BackboneEncoder) -> tuple[int, int]:
    return encoder.get_input_size((1, 1))
