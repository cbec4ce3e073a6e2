"""Extraction of the label, domain and split of each row of a table."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral

from afield.common.errors import AfieldError
from afield.common.formatting import format_truncated_list
from afield.config.reading import LabelledReadOptions
from afield.data.listed_paths import has_invalid_bytes
from afield.data.records import Split
from afield.data.splits import parse_split_name
from afield.data.table_files import ENCODING_ADVICE
from afield.data.tables import Table, TableRow, define_column, format_cell, is_missing, normalize_column_name

SPLIT_COLUMNS = "split", "subset", "set", "dataset"
BOX_COLUMNS = frozenset({"xmin", "x1", "bbox", "xcenter"})


@dataclass(frozen=True)
class TableLabels:
    """One value for each row of a table."""

    labels: list[str]  # empty where a row has none
    domains: list[str]
    splits: list[Split | None]  # all None if the table is not divided
    description: str
    has_integer_labels: bool = False


def read_table_labels(table: Table, options: LabelledReadOptions) -> TableLabels:
    """Read a label column or one-hot columns.

    Raises:
        AfieldError: There is no such column, or a row has several labels.
    """
    domain_index = table.find_column(define_column("domain"))
    domains = ["" if domain_index is None else format_cell(row.values[domain_index]) for row in table.rows]
    if not options.label_column and (one_hot_indices := _find_one_hot_columns(table, options)):
        labels = [_decode_one_hot(table, row, one_hot_indices) for row in table.rows]
        description, has_integer_labels = "one-hot columns", False
    else:
        index = table.require_column(define_column("label", options))
        class_names = table.class_names.get(table.header[index])
        values = [_decode_label(table, row, row.values[index], class_names) for row in table.rows]
        labels, description = [format_cell(value) for value in values], f"column {table.header[index]!r}"
        has_integer_labels = table.directory is None and are_integers(values, allow_whole_floats=True)
    for row, label in zip(table.rows, labels, strict=True):
        if has_invalid_bytes(label):
            raise AfieldError(f"{table.describe_row(row)}: the label {label!r} is not UTF-8. {ENCODING_ADVICE}")
        if "\n" in label or "\r" in label:
            raise AfieldError(f"{table.describe_row(row)}: the label spans several lines. Is a closing quote missing?")
    return TableLabels(labels, domains, _read_splits(table), description, has_integer_labels)


def has_box_columns(table: Table) -> bool:
    """Return whether `table` has a row for each object, rather than for each image."""
    return not BOX_COLUMNS.isdisjoint(map(normalize_column_name, table.header))


def unwrap_scalar(value: object) -> object:
    """Return the Python value of a NumPy or PyTorch scalar, and any other value unchanged."""
    return value.item() if getattr(value, "shape", None) in ((), (1,)) and hasattr(value, "item") else value


def are_integers(values: Sequence[object], allow_whole_floats: bool = False) -> bool:
    """Return whether every value that is not missing is an integer. pandas makes floats of a column with gaps."""
    return all(
        is_missing(value)
        or (isinstance(value, Integral) and not isinstance(value, bool))
        or (allow_whole_floats and isinstance(value, float) and value.is_integer())
        for value in values
    )


def create_multi_label_error(location: str, labels: Sequence[object]) -> AfieldError:
    """Return the error for an image with several labels."""
    return AfieldError(
        f"{location} has several labels: {format_truncated_list(labels, 4)}. afield gives each image one label."
    )


def _decode_label(table: Table, row: TableRow, value: object, class_names: Sequence[str] | None) -> object:
    if isinstance(value, str):
        return value
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        if len(distinct := sorted(set(map(str, value)))) > 1:
            raise create_multi_label_error(table.describe_row(row), distinct)
        value = value[0] if value else None
    if isinstance(value, dict | bytes):
        raise AfieldError(f"{table.describe_row(row)}: expected a name or a number as label, but found {value!r:.60}.")
    if class_names is not None and isinstance(value, int):
        return class_names[value] if 0 <= value < len(class_names) else None  # -1 marks an unlabelled image
    return value


def _find_one_hot_columns(table: Table, options: LabelledReadOptions) -> list[int]:
    """Return the columns of zeros and ones of a table that has no label column."""
    if define_column("label").find_matches(table.header):
        return []
    path_index = table.require_column(define_column("path", options))
    bits = {
        index: [_parse_bit(row.values[index]) for row in table.rows]
        for index, name in enumerate(table.header)
        if name and index != path_index and normalize_column_name(name) not in (*SPLIT_COLUMNS, "domain")
    }
    indices = [index for index, column in bits.items() if 2 * column.count(None) < len(column)]
    # Beside other columns, which may hold the labels, flags are classes only if each row has exactly one.
    is_exclusive = all(row.count(True) == 1 for row in zip(*(bits[index] for index in indices)))
    return indices if len(indices) > 1 and (len(indices) == len(bits) or is_exclusive) else []


def _parse_bit(value: object) -> bool | None:
    """Return whether a cell is one or zero, or None if it is neither. An empty cell is zero."""
    text = format_cell(value).lower()
    with suppress(ValueError):
        return {0.0: False, 1.0: True}.get(float({"": "0", "false": "0", "true": "1"}.get(text, text)))
    return None


def _decode_one_hot(table: Table, row: TableRow, indices: Sequence[int]) -> str:
    names = []
    for index in indices:
        if (bit := _parse_bit(row.values[index])) is None:
            raise AfieldError(
                f"{table.describe_row(row)}: expected 0 or 1 in the one-hot column {table.header[index]!r}, "
                f"but found {row.values[index]!r}."
            )
        if bit:
            names.append(table.header[index])
    if len(names) > 1:
        raise create_multi_label_error(f"{table.describe_row(row)}, a row of one-hot columns,", names)
    return "" if names in ([], ["Unlabeled"]) else names[0]  # Roboflow's column for images without a label


def _read_splits(table: Table) -> list[Split | None]:
    for index, name in enumerate(table.header):
        if normalize_column_name(name) in SPLIT_COLUMNS:
            splits = [parse_split_name(format_cell(row.values[index])) for row in table.rows]
            if len(set(splits) - {None}) > 1:
                return splits
    return [None] * len(table.rows)
