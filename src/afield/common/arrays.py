"""Named arrays as safetensors bytes."""

import numpy as np
import safetensors.numpy

type Arrays = dict[str, np.ndarray]


def serialize_arrays(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def deserialize_arrays(content: bytes) -> Arrays:
    return safetensors.numpy.load(content)
