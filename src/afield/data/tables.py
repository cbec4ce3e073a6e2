"""A table of images in any format, and the column names that afield recognises."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from afield.common.errors import AfieldError
from afield.common.formatting import format_truncated_list
from afield.config.reading import LabelledReadOptions, ReadOptions
from afield.data.records import MissingColumnError

HEADER_SEARCH_ROWS = 20  # a title may stand above the header
# Names are compared without case and punctuation, and the earliest wins.
_PATH_NAMES = (
    "path file_path image_path img_path relative_path file_name image_file image_file_name image_name file "
    "image img file_paths paths file_names files images image_id img_id photo picture id name"
)
# A wrong label column would go unnoticed, so two names of one group are ambiguous.
_LABEL_NAMES = (
    "label",
    "labels class class_name class_label label_name category category_name",
    "class_id class_index label_id category_id target",
    "species breed",
)


class TableRow(NamedTuple):
    """The values of a row, one for each column, and its line or row number."""

    number: int
    values: Sequence[object]


@dataclass(frozen=True)
class Column:
    """A column that a reader requires."""

    name: str  # the standard name
    name_groups: tuple[frozenset[str], ...]
    override: str | None = None

    def find_matches(self, header: Sequence[str]) -> tuple[int, list[int]] | None:
        """Return the rank of the best name group in `header`, and the indices of its matches."""
        if self.override in header:
            return 0, [index for index, name in enumerate(header) if name == self.override]
        keys = [normalize_column_name(name) for name in header]
        for rank, names in enumerate(self.name_groups):
            if indices := [index for index, key in enumerate(keys) if key in names]:
                return rank, indices
        return None


@dataclass(frozen=True)
class Table:
    """Rows that name or hold images."""

    name: str  # a file's path, or a description of a Python object
    header: list[str]
    rows: list[TableRow]
    directory: str | None = None  # the base of relative paths; None for a Python object
    row_unit: str = "row"
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # for columns that hold class indices

    def describe_row(self, row: TableRow) -> str:
        """Return the location of `row`, for an error message."""
        return f"{self.name}, {self.row_unit} {row.number}"

    def find_column(self, column: Column) -> int | None:
        """Return the index of `column`, or None if it is absent.

        Raises:
            AfieldError: Several columns match equally well.
        """
        if (match := column.find_matches(self.header)) is None:
            return None
        if len(indices := match[1]) > 1:
            names = [self.header[index] for index in indices]
            can_choose = column.name in ("path", "label") and len(set(names)) > 1
            advice = f"Choose one with --{column.name}-column." if can_choose else "Rename or remove all but one."
            raise AfieldError(f"{self.name} has several {column.name} columns: {', '.join(names)}. {advice}")
        return indices[0]

    def require_column(self, column: Column) -> int:
        """Return the index of `column`.

        Raises:
            MissingColumnError: No column matches.
        """
        if (index := self.find_column(column)) is None:
            advice = f" Choose one with --{column.name}-column." if column.name in ("path", "label") else ""
            raise MissingColumnError(
                f"{self.name} has no column named {column.override or column.name!r}. "
                f"Its columns are {format_truncated_list([name for name in self.header if name], 12)}.{advice}"
            )
        return index


def normalize_column_name(name: str) -> str:
    """Return a key that is equal for `file_name`, `FileName` and `File name`."""
    return re.sub(r"[\W_]+", "", name.casefold())


def define_column(name: str, options: ReadOptions | None = None) -> Column:
    """Return the column with the standard `name`, with its synonyms or with the name that `options` give it."""
    override, groups = None, [name]
    if name == "path":
        override, groups = options.path_column if options else None, _PATH_NAMES.split()
    elif name == "label":
        override = options.label_column if isinstance(options, LabelledReadOptions) else None
        groups = list(_LABEL_NAMES)
    name_groups = [[override]] if override else [group.split() for group in groups]
    return Column(name, tuple(frozenset(map(normalize_column_name, names)) - {""} for names in name_groups), override)


def score_header(cells: Sequence[str], columns: Sequence[Column]) -> tuple[int, int, int] | None:
    """Return a key by which the best header is the greatest, or None if `cells` lack the first of `columns`."""
    matches = [column.find_matches(cells) for column in columns]
    if matches[0] is None:
        return None
    return sum(match is not None for match in matches), -matches[0][0], sum(map(bool, cells))


def is_missing(value: object) -> bool:
    """Return whether `value` is None, NaN or one of pandas' missing values."""
    is_nan = isinstance(value, float) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def format_cell(value: object) -> str:
    """Return a cell as text. Whole numbers have no decimal point, since spreadsheets store every number as a float."""
    if is_missing(value):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def tabulate_records(records: Iterable[tuple[int, Mapping[str, object]]]) -> tuple[list[str], list[TableRow]]:
    """Return the header and the rows of numbered records, whose keys may differ."""
    records = list(records)
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    return list(map(str, keys)), [TableRow(number, [record.get(key) for key in keys]) for number, record in records]
