"""The interfaces that adapt a library's network.

Each adapter keeps the network in the attribute `model`, because stored fine-tuned weights are named after that path.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from afield.backbones.spec import PatchFeatures
from afield.data.decoding import Size

IMAGENET_MEAN = 0.485, 0.456, 0.406
IMAGENET_STD = 0.229, 0.224, 0.225


class Preprocessing(NamedTuple):
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


class NetworkOutput(NamedTuple):
    pooled: Tensor  # (B, D), by the network's own pooling
    feature_map: Tensor  # (B, C, h, w), of the last layer
    patch_maps: tuple[Tensor, ...]  # each (B, C', h, w): the patch features and, for regions, the pooling terms


class Adapter(nn.Module, ABC):
    """A network that runs as a whole on normalized images (B, 3, H, W). Its patch features are its last feature map."""

    patch_size = 1

    @abstractmethod
    def read_preprocessing(self) -> Preprocessing:
        """Return the preprocessing that the weights were trained with."""

    @abstractmethod
    def forward(self, images: Tensor, patch_kind: PatchFeatures) -> NetworkOutput: ...

    def get_blocks(self) -> list[nn.Module]:
        """Return the repeated units in order, or the layers with parameters if there are none."""
        return _find_repeated_modules(self) or [layer for layer in self.modules() if list(layer.parameters(False))]

    def compute_pooling_terms(self, feature_map: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values that the network's pooling averages, and the logits of their weights for each head."""
        return feature_map, torch.zeros_like(feature_map[:, :1])

    def create_output(
        self, pooled: Tensor, feature_map: Tensor, patch_features: Tensor, patch_kind: PatchFeatures
    ) -> NetworkOutput:
        pooling_terms = self.compute_pooling_terms(feature_map) if patch_kind == "regions" else ()
        return NetworkOutput(pooled, feature_map, (patch_features, *pooling_terms))

    def fix_input_size(self, size: Size) -> None:
        """Precompute what depends only on the input size. The network is then for inference at `size` only."""

    def reshape_to_map(self, features: Tensor, image_shape: Sequence[int]) -> Tensor:
        """Return tokens (B, N, C) as a map, without the leading class and register tokens. A map is unchanged."""
        if features.dim() == 4:
            return features
        if self.patch_size == 1:  # the grid is unknown, so the tokens form one row
            return features.transpose(1, 2)[:, :, None]
        row_count, column_count = image_shape[0] // self.patch_size, image_shape[1] // self.patch_size
        return features[:, -(row_count * column_count) :].transpose(1, 2).unflatten(2, (row_count, column_count))


class StagedAdapter(Adapter):
    """A network whose stem, blocks and head run separately, which gives access to intermediate activations."""

    @abstractmethod
    def run_stem(self, images: Tensor) -> Tensor: ...

    def run_block(self, block: nn.Module, hidden: Tensor) -> Tensor:
        return block(hidden)

    @abstractmethod
    def run_head(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pooled features, and the last layer's tokens or feature map."""

    def extract_patch_features(self, activations: Sequence[Tensor], patch_kind: PatchFeatures) -> Tensor:
        """Return patch features from `activations`, which are the outputs of the stem and of each block.

        "matching" serves geometric verification, "deep" anomaly detection and "regions" localization.
        """
        return activations[_get_depth(activations, 3 / 4) if patch_kind == "deep" else -1]

    def forward(self, images: Tensor, patch_kind: PatchFeatures) -> NetworkOutput:
        activations = [self.run_stem(images)]
        for block in self.get_blocks():
            activations.append(self.run_block(block, activations[-1]))
        pooled, last_layer = self.run_head(activations[-1])
        feature_map = self.reshape_to_map(last_layer, images.shape[2:])
        patch_features = self.reshape_to_map(self.extract_patch_features(activations, patch_kind), images.shape[2:])
        return self.create_output(pooled, feature_map, patch_features, patch_kind)


class VitAdapter(StagedAdapter):
    """A vision transformer, whose blocks all output tokens of the same shape."""

    @abstractmethod
    def normalize_tokens(self, hidden: Tensor) -> Tensor:
        """Apply the final layer normalization."""

    @abstractmethod
    def compute_values(self, block: nn.Module, hidden: Tensor) -> Tensor:
        """Return the attention values of `block` for its input `hidden`."""

    def extract_patch_features(self, activations: Sequence[Tensor], patch_kind: PatchFeatures) -> Tensor:
        if patch_kind == "regions":  # the middle block still localizes; later tokens mix in the whole image
            return self.normalize_tokens(activations[_get_depth(activations, 1 / 2)])
        if patch_kind == "deep":  # texture from three quarters of the depth, and semantics from the end
            return (
                self.normalize_tokens(activations[_get_depth(activations, 3 / 4)])
                + self.normalize_tokens(activations[-1])
            ) / 2
        # The values of the third block from the end distinguish locations better than the last tokens do.
        index = max(0, len(activations) - 4)
        return self.compute_values(self.get_blocks()[index], activations[index])


def _get_depth(activations: Sequence[Tensor], fraction: float) -> int:
    return max(1, round(fraction * (len(activations) - 1)))


def _find_repeated_modules(module: nn.Module) -> list[nn.Module]:
    """Return the members of the innermost sequences of composite modules."""
    children = list(module.children())
    if nested := [block for child in children for block in _find_repeated_modules(child)]:
        return nested
    is_sequence = isinstance(module, nn.ModuleList | nn.Sequential)
    return children if is_sequence and all(list(child.children()) for child in children) else []
