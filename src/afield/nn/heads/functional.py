"""The PyTorch module of a head that `common.head_functions` defines."""

import numpy as np
import torch
from torch import Tensor, nn

from afield.common.arrays import Arrays
from afield.common.head_functions import HeadFunction, convert_parameters
from afield.nn.heads.base import Head
from afield.nn.heads.prototype import create_parameter


class FunctionalHead(Head):
    def __init__(self, function: HeadFunction, arrays: Arrays) -> None:
        super().__init__()
        values = convert_parameters(arrays).items()
        self.function = function
        self.constants = {name: value for name, value in values if not isinstance(value, np.ndarray)}
        self.tensors = nn.ParameterDict(
            {name: create_parameter(value) for name, value in values if name not in self.constants}
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.function(torch, self.constants | dict(self.tensors), features)
