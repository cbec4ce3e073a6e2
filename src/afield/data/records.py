"""The types that the readers of directories, tables and Python objects have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from afield.common.errors import AfieldError

type ImageInput = str | bytes | Image.Image | np.ndarray  # a path, a file's content, or pixels
type Split = Literal["train", "val", "test"]


class Record(NamedTuple):
    """One labelled image."""

    image: ImageInput
    label: str
    domain: str


@dataclass(frozen=True)
class RecordSet:
    """The labelled images of one source, or of one of its splits."""

    records: list[Record]
    layout: str  # where the labels came from, for the user
    is_flat_directory: bool = False
    has_integer_labels: bool = False


# A split is read on demand, so that a fault in one that is not needed does not stop a command.
# A source without splits has the single key None.
type SplitReaders = dict[Split | None, Callable[[], RecordSet]]


class NoLabelsError(AfieldError):
    """A source, or one of its splits, has no labels."""


class MissingColumnError(NoLabelsError):
    """A table lacks a required column."""
