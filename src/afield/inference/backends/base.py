"""The interface of an inference backend. Importing it does not import PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    from torch import nn


class CompilationError(Exception):
    """The backend cannot run the module with the same results as PyTorch."""


@dataclass(frozen=True)
class InputSpec:
    """One input of a module. `example` has a size above 1 along each of `dynamic_axes`."""

    example: np.ndarray
    dynamic_axes: tuple[int, ...] = ()


@dataclass(frozen=True)
class ValidationSamples:
    """Inputs of a module with one input, each a batch of one, on which a lower precision is validated."""

    typical: list[np.ndarray]
    atypical: list[np.ndarray]  # far from the training distribution, so they get twice the tolerance
    calibration: list[np.ndarray]  # for static quantization


@dataclass(frozen=True)
class ModuleSource:
    """A module that is built only on a cache miss.

    Attributes:
        name: The name in messages.
        cache_key: Identifies the module's code, weights and input shapes.
        build_module: Returns the module.
        load_samples: If set, the module returns features first, and the backend may lower its precision.
    """

    name: str
    cache_key: str
    build_module: Callable[[], nn.Module]
    load_samples: Callable[[], ValidationSamples] | None = None


class Runner(Protocol):
    """A compiled module. It is thread-safe."""

    def __call__(self, *inputs: np.ndarray, output_count: int | None = None) -> tuple[np.ndarray, ...]:
        """Return the first `output_count` outputs, or all of them."""


class InferenceBackend(Protocol):
    def compile_module(self, source: ModuleSource, input_specs: Sequence[InputSpec]) -> Runner:
        """Return a runner for the module, or raise `CompilationError`."""
