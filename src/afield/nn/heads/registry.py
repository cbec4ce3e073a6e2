"""The module of each stored `head_type`."""

from collections.abc import Callable
from functools import partial

from afield.common.arrays import Arrays
from afield.common.errors import AfieldError
from afield.common.head_functions import HEAD_FUNCTIONS
from afield.nn.heads.base import Head
from afield.nn.heads.boundary import BoundaryHead
from afield.nn.heads.functional import FunctionalHead
from afield.nn.heads.prototype import PrototypeHead
from afield.storage.model_artifact import HeadWeights

HEAD_TYPES: dict[str, Callable[[Arrays], Head]] = {
    "boundary": BoundaryHead.from_arrays,
    "prototype": PrototypeHead,
    **{head_type: partial(FunctionalHead, function) for head_type, function in HEAD_FUNCTIONS.items()},
}


def build_head(weights: HeadWeights) -> Head:
    """Return the frozen head, in evaluation mode."""
    if weights.head_type not in HEAD_TYPES:
        raise AfieldError(f"The model has the unsupported head_type {weights.head_type!r}. Upgrade afield.")
    return HEAD_TYPES[weights.head_type](weights.arrays).eval().requires_grad_(False)
