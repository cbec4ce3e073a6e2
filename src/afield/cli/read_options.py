"""The options of the commands that read images: --path-column and --exclude, and --layout and --label-column."""

from typing import Annotated

from cyclopts import Parameter

from afield.config.reading import LabelledReadOptions, ReadOptions

# --exclude takes one glob and is repeated, so that it does not consume the images after it.
_FLATTEN = Parameter(name="*", negative_iterable=())
Reading = Annotated[ReadOptions, _FLATTEN]
LabelledReading = Annotated[LabelledReadOptions, _FLATTEN]
DEFAULT_READING = ReadOptions()
DEFAULT_LABELLED_READING = LabelledReadOptions()
