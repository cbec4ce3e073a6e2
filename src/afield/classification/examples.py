"""What a classifier stores about its labelled images."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from afield.common.arrays import deserialize_arrays, serialize_arrays
from afield.common.vectors import l2_normalize
from afield.data.sources import LabelledImages
from afield.storage.model_artifact import JsonObject

MAX_EXAMPLES = 20_000  # bounds the model's size and the time of `explain`


class LabelledExamples(NamedTuple):
    """The labelled images that a model keeps for evidence and refitting."""

    paths: list[str]  # absolute, or a placeholder such as "<image 3>" for an image in memory
    label_indices: np.ndarray
    descriptors: np.ndarray  # of unit length


def serialize_examples(source: LabelledImages, descriptors: np.ndarray, digests: Sequence[bytes]) -> bytes:
    """Return up to `MAX_EXAMPLES` of `source`, taken from its classes in turn, and the `digests` of all of it."""
    label_indices = source.label_indices
    order = np.argsort(label_indices, kind="stable")
    ranks_in_class = np.arange(len(order)) - np.searchsorted(label_indices[order], label_indices[order])
    rows = np.sort(order[np.argsort(ranks_in_class, kind="stable")[:MAX_EXAMPLES]])
    images = source.images
    paths = [
        os.path.abspath(item) if isinstance(item := images.items[row], str) else images.get_name(row) for row in rows
    ]
    return serialize_arrays(
        {
            "paths": _encode_paths(paths),
            "labels": label_indices[rows].astype(np.int32),
            "vectors": l2_normalize(descriptors[rows]).astype(np.float16),
            "digests": np.unique(truncate_digests(digests)),
        }
    )


def deserialize_examples(content: bytes) -> LabelledExamples:
    """Return the examples that `serialize_examples` stored."""
    arrays = deserialize_arrays(content)
    return LabelledExamples(_decode_paths(arrays["paths"]), arrays["labels"], arrays["vectors"].astype(np.float32))


def deserialize_digests(content: bytes) -> np.ndarray:
    """Return the truncated digests of all labelled images. Format version 1 has none."""
    return deserialize_arrays(content).get("digests", truncate_digests([]))


def truncate_digests(digests: Sequence[bytes]) -> np.ndarray:
    """Return the first 64 bits of each digest."""
    return np.frombuffer(b"".join(digest[:8] for digest in digests), "<i8")


def map_model_paths(
    weights: dict[str, bytes], record: JsonObject, convert: Callable[[str], str]
) -> tuple[dict[str, bytes], JsonObject]:
    """Return a classifier's `weights` and `record` with `convert` applied to every path in them."""
    arrays, record = deserialize_arrays(weights["examples"]), dict(record)
    arrays["paths"] = _encode_paths([convert(path) for path in _decode_paths(arrays["paths"])])
    if "target" in record:
        record["target"] = [convert(path) for path in record["target"]]
    if "backbone" in record:
        record["backbone"] = convert(record["backbone"])
    return weights | {"examples": serialize_arrays(arrays)}, record


def _encode_paths(paths: Sequence[str]) -> np.ndarray:
    return np.frombuffer("\0".join(paths).encode(errors="surrogateescape"), np.uint8)


def _decode_paths(array: np.ndarray) -> list[str]:
    return array.tobytes().decode(errors="surrogateescape").split("\0")
