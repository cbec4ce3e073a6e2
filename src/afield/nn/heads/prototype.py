"""The head of format-1 models, which scores cosine similarity to class prototypes in a whitened space."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from afield.common.arrays import Arrays
from afield.nn.heads.base import Head

NEIGHBOUR_COUNT = 8


def create_parameter(array: np.ndarray) -> nn.Parameter:
    """Return `array` as a frozen parameter."""
    dtype = torch.long if array.dtype.kind == "i" else torch.float32
    return nn.Parameter(torch.tensor(array, dtype=dtype), requires_grad=False)


class LinearClassifier(nn.Linear):
    def __init__(self, width: int, class_count: int, on_unit_features: bool) -> None:
        super().__init__(width, class_count)
        self.on_unit_features = on_unit_features

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        class_count, width = arrays["weight"].shape
        classifier = cls(width, class_count, bool(arrays["on_unit_features"]))
        classifier.load_state_dict({name: torch.tensor(arrays[name]) for name in ("weight", "bias")})
        return classifier

    def to_arrays(self) -> Arrays:
        return {
            "weight": self.weight.detach().numpy(),
            "bias": self.bias.detach().numpy(),
            "on_unit_features": np.array(self.on_unit_features),
        }

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):  # fitted weights are large and cancel each other
            return super().forward(F.normalize(features, dim=1) if self.on_unit_features else features)


class NeighbourMemory(nn.Module):
    """Averages an image's class similarities with those stored for its nearest target images."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        self.descriptors = create_parameter(arrays["keys"])
        self.class_indices = create_parameter(arrays["slots"])
        self.similarities = create_parameter(arrays["values"])
        self.offset = create_parameter(arrays["reach"])
        self.temperature = create_parameter(arrays["softness"])

    def forward(self, projected: Tensor, similarities: Tensor) -> Tensor:
        cosines, rows = F.linear(projected, self.descriptors).topk(min(NEIGHBOUR_COUNT, len(self.descriptors)), dim=1)
        weights = torch.exp((cosines - self.offset) / self.temperature)
        votes = (self.similarities[rows] * weights[:, :, None]).flatten(1)
        return similarities.scatter_add(1, self.class_indices[rows].flatten(1), votes) / (1 + weights.sum(1, True))


class PrototypeHead(Head):
    """An image is unknown where its highest prototype similarity is below `boundary`.

    With a `memory`, the similarities are smoothed over stored target images. With a `classifier`, that gives the
    class logits, and the prototypes give only the unknown score.
    """

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        self.centre = create_parameter(arrays["centre"])
        self.projection = create_parameter(arrays["metric"])
        self.prototypes = create_parameter(arrays["prototypes"])
        self.boundary = create_parameter(arrays["boundary"])
        self.unknown_scale = create_parameter(arrays["steepness"])
        self.logit_scale = create_parameter(arrays["sharpness"])
        self.classifier = LinearClassifier.from_arrays(arrays) if "weight" in arrays else None
        self.memory = NeighbourMemory(arrays) if "keys" in arrays else None

    def project_features(self, features: Tensor) -> Tensor:
        return F.normalize(F.linear(F.normalize(features, dim=1) - self.centre, self.projection), dim=1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        projected = self.project_features(features)
        similarities = F.linear(projected, self.prototypes)
        if self.memory:
            similarities = self.memory(projected, similarities)
        logits = self.classifier(features) if self.classifier else similarities * self.logit_scale
        return logits, torch.sigmoid((self.boundary - similarities.amax(1)) * self.unknown_scale)
