"""Options for reading directories, lists and tables of images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Layout = Literal["auto", "class", "domain/class", "one-class"]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to find the images of a source."""

    path_column: str | None = None
    """The column of a table that holds the image paths or ids."""
    exclude: Sequence[str] = ()
    """Skip files and directories that match this glob, at any depth. May be repeated."""


@dataclass(frozen=True, kw_only=True)
class LabelledReadOptions(ReadOptions):
    """How to find the images of a source and their labels."""

    layout: Layout = "auto"
    """Which directory level holds the classes, where a tree can be read in two ways."""
    label_column: str | None = None
    """The column of a table that holds the labels."""
