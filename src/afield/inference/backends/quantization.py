"""8-bit quantization of OpenVINO graphs.

Transformers get 8-bit weights and dynamic activation scales, because static ranges fail on other image domains.
Convolutions have no dynamic kernel, so they get static ranges, which validation accepts or rejects.
"""

import logging
import platform
from typing import Any

from torch import nn

from afield.inference.backends.base import ValidationSamples

# Pooling and normalization lose most of the accuracy when quantized.
FLOAT_OPERATIONS = [
    "Power", "ReduceMean", "ReduceMax", "ReduceL2", "Divide", "AdaptiveAvgPool", "Interpolate", "Multiply", "Subtract",
]  # fmt: skip


def quantize_graph(graph: Any, module: nn.Module, samples: ValidationSamples) -> Any:
    import nncf

    logging.getLogger("nncf").setLevel(logging.ERROR)  # the import resets it
    if not is_convolutional(module):
        position_tables = nncf.IgnoredScope(types=["Gather"], validate=False)  # small, and sensitive to rounding
        mode = nncf.CompressWeightsMode(get_weight_mode(platform.machine()))
        return nncf.compress_weights(graph, mode=mode, ignored_scope=position_tables)
    # The rounding error of the first convolution accumulates over a uniform background.
    convolutions = [
        node.get_friendly_name() for node in graph.get_ordered_ops() if node.get_type_name() == "Convolution"
    ]
    return nncf.quantize(
        graph,
        nncf.Dataset(samples.calibration),
        subset_size=len(samples.calibration),
        ignored_scope=nncf.IgnoredScope(convolutions[:1], types=FLOAT_OPERATIONS, validate=False),
        # Bias correction on so few samples does not transfer to other images.
        advanced_parameters=nncf.AdvancedQuantizationParameters(disable_bias_correction=True),
    )


def get_weight_mode(machine: str) -> str:
    """OpenVINO's ARM kernel needs symmetric weights with one scale a channel."""
    return "int8_sym" if machine.lower() in ("arm64", "aarch64") else "int8_asym"


def is_convolutional(module: nn.Module) -> bool:
    convolution_size = sum(layer.weight.numel() for layer in module.modules() if isinstance(layer, nn.Conv2d))
    return 2 * convolution_size >= sum(parameter.numel() for parameter in module.parameters())
