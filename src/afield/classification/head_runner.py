"""Running a head on features."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from afield.common.arrays import serialize_arrays
from afield.common.hashing import compute_checksum
from afield.common.head_functions import HEAD_FUNCTIONS, convert_parameters
from afield.inference.backends.base import InputSpec, ModuleSource
from afield.inference.backends.selection import create_runner
from afield.inference.encoder import CACHE_VERSION
from afield.storage.model_artifact import HeadWeights

if TYPE_CHECKING:
    from afield.nn.heads.base import Head

BATCH_ROWS = 512  # bounds the size of the logits

type HeadRunner = Callable[[np.ndarray], Sequence[np.ndarray]]  # float32 features to logits and unknown scores


class HeadOutputs(NamedTuple):
    """For each image: the most probable class, its probability, and the unknown score."""

    class_indices: np.ndarray
    confidences: np.ndarray
    unknown_scores: np.ndarray


def create_head_runner(head: HeadWeights) -> HeadRunner:
    """Return a runner on NumPy or, for a head that is only a module, on PyTorch."""
    if function := HEAD_FUNCTIONS.get(head.head_type):
        return partial(function, np, convert_parameters(head.arrays))
    return _build_module(head).score_array


def compile_head_runner(head: HeadWeights, feature_width: int) -> HeadRunner:
    """Like `create_head_runner`, but a module is compiled and cached, so that later processes need no PyTorch."""
    if head.head_type in HEAD_FUNCTIONS:
        return create_head_runner(head)
    cache_key = f"{head.head_type}-{compute_checksum(serialize_arrays(head.arrays))}-{CACHE_VERSION}"
    features = InputSpec(np.ones((2, feature_width), np.float32), dynamic_axes=(0,))
    return create_runner(
        ModuleSource("The head", cache_key, partial(_build_module, head)), [features], "cpu", "float32"
    )


def run_head(runner: HeadRunner, features: np.ndarray) -> HeadOutputs:
    """Return the outputs for at least one row of `features`."""
    batches = []
    for start in range(0, len(features), BATCH_ROWS):
        logits, unknown_scores = runner(features[start : start + BATCH_ROWS].astype(np.float32))
        confidences = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
        batches.append((logits.argmax(1), confidences, unknown_scores))
    return HeadOutputs(*map(np.concatenate, zip(*batches)))


def _build_module(head: HeadWeights) -> Head:
    from afield.nn.heads.registry import build_head

    return build_head(head)
