"""The heads and the whitening, as functions of an array library `xp`: `numpy` or `torch`.

Prediction calls them on NumPy arrays, so that a new model needs neither PyTorch nor compilation. Export traces the
same functions on tensors. A head maps features (B, D) to class logits (B, K) and unknown scores (B,) from 0 to 1.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from types import ModuleType
from typing import Any

import numpy as np

from afield.common.arrays import Arrays

type Array = Any  # of `xp`
type Parameters = Mapping[str, Any]
type HeadFunction = Callable[[ModuleType, Parameters, Array], tuple[Array, Array]]

FROZEN_WEIGHT = 0.5  # on the default head's logits: it lost on validation, but it is more robust to a domain shift
MIN_LOGIT = -80  # exp(80) is finite in float32


def convert_parameters(arrays: Arrays) -> Parameters:
    """Return float arrays as float32, and the others as Python values, which are constants in a traced graph."""
    return {
        name: array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array.tolist()
        for name, array in arrays.items()
    }


def apply_linear_head(xp: ModuleType, head: Parameters, features: Array) -> tuple[Array, Array]:
    """The default head: linear classes on centred, concatenated features. `algorithms.linear_model` fits it.

    The unknown logit rises with the distance from the centre, and falls with the best cosine to a class. If the head
    has a `weight`, which JiGen trains, that gives the class logits.
    """
    centred = _normalize_encoders(xp, features, head["encoder_widths"]) - head["centre"]
    points = _normalize_encoders(xp, centred, head["encoder_widths"]) * head["column_scales"]
    if "weight" in head:
        inputs = _normalize_rows(xp, features) if head["on_unit_features"] else features
        logits = inputs @ head["weight"].T + head["bias"]
    else:
        logits = points @ head["class_weight"].T + head["class_bias"]
    terms = centred * centred * head["distance_weight"] + points * head["unknown_weight"]
    return logits, _sigmoid(xp, terms.sum(1) + head["unknown_bias"] - xp.amax(points @ head["known_weight"].T, 1))


def apply_blended_head(xp: ModuleType, head: Parameters, features: Array) -> tuple[Array, Array]:
    """The head of `--preset best`: the default head, blended with a classifier on a fine-tuned encoder.

    The last columns of `features` are those of the fine-tuned encoder. The unknown score does not use them.
    """
    frozen_width = sum(head["encoder_widths"])
    frozen_logits, unknown_scores = apply_linear_head(xp, head, features[:, :frozen_width])
    trained_logits = features[:, frozen_width:] @ head["trained_weight"].T + head["trained_bias"]
    return FROZEN_WEIGHT * frozen_logits + trained_logits, unknown_scores


def apply_one_class_head(xp: ModuleType, head: Parameters, features: Array) -> tuple[Array, Array]:
    """The head on the output of `PatchScorer`. A linear layer selects the class, which selects the unknown score.

    For the normal class, the score rises with the distance to the patch memory and is 0.5 at `boundary`. For a named
    defect, it rises as the cosine to that defect's prototype falls below the defect's `cosine_boundaries` entry.
    """
    width = len(head["centre"])
    descriptors = _normalize_rows(xp, features[:, :width] - head["centre"])
    anomaly = head["distance_scale"] * xp.log(features[:, width] / head["boundary"])
    logits = xp.concat([descriptors, _sigmoid(xp, anomaly)[:, None]], 1) @ head["weight"].T + head["bias"]
    novelty = head["cosine_scale"] * (head["cosine_boundaries"] - descriptors @ head["prototypes"].T)
    class_indices = logits.argmax(1)
    class_novelty = (novelty * (class_indices[:, None] == xp.arange(len(head["bias"])))).sum(1)
    return logits, _sigmoid(xp, xp.where(class_indices == head["normal_index"], anomaly, class_novelty))


HEAD_FUNCTIONS: dict[str, HeadFunction] = {
    "blended": apply_blended_head,
    "linear": apply_linear_head,
    "one_class": apply_one_class_head,
}


def apply_whitening(xp: ModuleType, mean: Array, projection: Array, features: Array) -> Array:
    """Return L2(P (L2(f) − μ)) for each row f of `features`."""
    return _normalize_rows(xp, (_normalize_rows(xp, features) - mean) @ projection.T)


def _normalize_rows(xp: ModuleType, rows: Array) -> Array:
    return rows / xp.sqrt((rows * rows).sum(1).clip(min=1e-24))[:, None]


def _normalize_encoders(xp: ModuleType, features: Array, encoder_widths: Sequence[int]) -> Array:
    bounds = pairwise(accumulate(encoder_widths, initial=0))
    return xp.concat([_normalize_rows(xp, features[:, start:stop]) for start, stop in bounds], 1)


def _sigmoid(xp: ModuleType, logits: Array) -> Array:
    return 1 / (1 + xp.exp(-logits.clip(min=MIN_LOGIT)))
