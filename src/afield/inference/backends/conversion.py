"""Conversion of a PyTorch module to OpenVINO, at the lowest precision that preserves its features."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from afield.common.progress import logger
from afield.common.vectors import l2_normalize
from afield.config.runtime import Precision
from afield.inference.backends.base import CompilationError, InputSpec, ModuleSource, ValidationSamples
from afield.inference.backends.capture import capture_module, wrap_conversion_errors
from afield.inference.backends.openvino_runtime import CompileSettings, OpenVinoRunner, compile_graph, has_bfloat16, ov
from afield.inference.backends.quantization import is_convolutional, quantize_graph
from afield.inference.backends.smoothing import smooth_activations

MIN_COSINE = 0.995
MIN_CENTRED_COSINE = 0.98  # non-negative features have a high plain cosine whatever the input


class Variant(NamedTuple):
    name: str
    settings: CompileSettings
    is_quantized: bool = False
    is_smoothed: bool = False


FLOAT32 = Variant("float32", CompileSettings())
BFLOAT16 = Variant("bfloat16", CompileSettings("bf16"))
INT8 = Variant("8-bit", CompileSettings(), is_quantized=True)
SMOOTHED_INT8 = Variant("smoothed 8-bit", CompileSettings(), is_quantized=True, is_smoothed=True)


def convert_with_validation(
    source: ModuleSource, input_specs: Sequence[InputSpec], precision: Precision
) -> tuple[OpenVinoRunner, CompileSettings]:
    """Return the fastest variant whose features match PyTorch's on the source's samples, or float32 without samples."""
    if source.load_samples:
        logger.info("Compiling %s for this CPU. This happens once.", source.name)
    module = source.build_module()
    with wrap_conversion_errors():
        graph = ov.convert_model(capture_module(module, input_specs))
        if source.load_samples is None:
            return compile_graph(graph, FLOAT32.settings), FLOAT32.settings
    samples = source.load_samples()
    expected = _compute_features(lambda sample: _run_module(module, sample), samples)
    error = CompilationError("the converted graph gives different features")
    for variant in _list_variants(precision, module):
        try:
            with wrap_conversion_errors():
                candidate = graph
                if variant.is_smoothed:
                    smoothed = smooth_activations(module, samples.calibration[::3] or samples.typical)
                    candidate = ov.convert_model(capture_module(smoothed, input_specs))
                if variant.is_quantized:
                    candidate = quantize_graph(candidate.clone(), module, samples)
                runner = compile_graph(candidate, variant.settings)
                actual = _compute_features(lambda sample, run=runner: run(sample)[0], samples)
        except CompilationError as variant_error:
            error = variant_error
            continue
        cosine = _compute_agreement(actual, expected, len(samples.typical))
        centre = expected.mean(0)
        centred_cosine = _compute_agreement(actual - centre, expected - centre, len(samples.typical))
        logger.info("  %s: cosine %.4f to float32 on the samples", variant.name, cosine)
        if cosine >= MIN_COSINE and (centred_cosine >= MIN_CENTRED_COSINE or variant is FLOAT32):
            return runner, variant.settings
    raise error


def _list_variants(precision: Precision, module: nn.Module) -> list[Variant]:
    """Return the variants to try, the fastest first."""
    if precision == "float32":
        return [FLOAT32]
    quantized = [INT8] if is_convolutional(module) else [INT8, SMOOTHED_INT8]
    return [*quantized, BFLOAT16, FLOAT32] if has_bfloat16() else [*quantized, FLOAT32]


@torch.no_grad()
def _run_module(module: nn.Module, sample: np.ndarray) -> np.ndarray:
    output = module(torch.tensor(sample))
    return (output[0] if isinstance(output, tuple) else output).numpy()


def _compute_features(run: Callable[..., Any], samples: ValidationSamples) -> np.ndarray:
    return l2_normalize(np.vstack([run(sample) for sample in samples.typical + samples.atypical]))


def _compute_agreement(actual: np.ndarray, expected: np.ndarray, typical_count: int) -> float:
    """Return the lower of the mean cosines of the typical and the atypical rows, with the latter's error halved."""
    cosines = (l2_normalize(actual) * l2_normalize(expected)).sum(1)
    return float(min(cosines[:typical_count].mean(), (1 + cosines[typical_count:].mean()) / 2))
