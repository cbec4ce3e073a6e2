"""OSBP's generator and classifier."""

from typing import Self

import torch
from torch import Tensor, nn

from afield.common.arrays import Arrays
from afield.nn.heads.base import Head


class BoundaryHead(Head):
    """OSBP's head. The unknown score exceeds 0.5 exactly where "unknown" is the largest of the K + 1 outputs.

    Args:
        width: The feature dimension.
        classes: The number K of known classes.
        hidden: The width of the generator.
        layers: The number of generator layers.
        dropout: The dropout probability after each layer.
    """

    def __init__(self, width: int, classes: int, hidden: int, layers: int, dropout: float = 0.5) -> None:
        super().__init__()
        self.register_buffer("shape", torch.tensor([width, classes, hidden, layers]))
        self.generator = nn.Sequential()
        for input_width in [width, *[hidden] * (layers - 1)][:layers]:
            self.generator.extend(
                nn.Sequential(nn.Linear(input_width, hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Dropout(dropout))
            )
        self.classifier = nn.Linear(hidden if layers else width, classes + 1)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        head = cls(*arrays["shape"].tolist())
        head.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return head

    def to_arrays(self) -> Arrays:
        """The attribute names `shape`, `generator` and `classifier` are part of the stored format."""
        return {name: tensor.numpy() for name, tensor in self.state_dict().items()}

    def project_features(self, features: Tensor) -> Tensor:
        return self.generator(features)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.classifier(self.project_features(features))
        return logits[:, :-1], torch.sigmoid(logits[:, -1] - logits[:, :-1].amax(1))
