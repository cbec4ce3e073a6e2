"""Activation smoothing before 8-bit quantization, after SmoothQuant (Xiao et al., ICML 2023).

A few channels of some transformers, such as DINOv2, are far larger than the rest, and set the quantization step of
their whole group. Dividing each input channel of a linear layer by a scale, and multiplying the layer's weights by it,
keeps the function and moves part of that range into the weights. A channel's magnitude is its root mean square:
the paper's maximum is set by a few outlier tokens, and leaves several times the error on line drawings.
"""

import copy
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn

MIGRATION_STRENGTH = 0.6  # 0 leaves the range in the activations, and 1 moves all of it into the weights
MIN_MAGNITUDE = 1e-5


class SmoothedLinear(nn.Module):
    """Computes the same function as `linear`, whose weights it modifies, on inputs of a smaller dynamic range."""

    inverse_scales: Tensor

    def __init__(self, linear: nn.Linear, input_magnitudes: Tensor) -> None:
        super().__init__()
        weight_magnitudes = linear.weight.detach().square().mean(0).sqrt().clamp(min=MIN_MAGNITUDE)
        scales = input_magnitudes.clamp(min=MIN_MAGNITUDE) ** MIGRATION_STRENGTH
        scales /= weight_magnitudes ** (1 - MIGRATION_STRENGTH)
        linear.weight = nn.Parameter(linear.weight.detach() * scales, requires_grad=False)
        self.linear = linear
        self.register_buffer("inverse_scales", 1 / scales)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.linear(inputs * self.inverse_scales)


@torch.no_grad()
def smooth_activations(module: nn.Module, samples: Sequence[np.ndarray]) -> nn.Module:
    """Return a copy of `module` in which each linear layer that `samples` reach is a `SmoothedLinear`."""
    module, mean_squares = copy.deepcopy(module), defaultdict[nn.Module, list[Tensor]](list)

    def record_magnitudes(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        mean_squares[layer].append(inputs[0].flatten(0, -2).square().mean(0))

    layers = {name: layer for name, layer in module.named_modules() if isinstance(layer, nn.Linear)}
    with ExitStack() as hooks:
        for layer in layers.values():
            hooks.enter_context(layer.register_forward_pre_hook(record_magnitudes))
        for sample in samples:
            module(torch.tensor(sample))
    for name, layer in layers.items():
        if layer in mean_squares:
            module.set_submodule(name, SmoothedLinear(layer, torch.stack(mean_squares[layer]).mean(0).sqrt()))
    return module
