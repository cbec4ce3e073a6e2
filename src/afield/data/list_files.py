"""Reading of the images, and their labels, that a list file or a table in memory holds."""

import functools
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from afield.common.errors import AfieldError
from afield.common.formatting import format_count
from afield.common.progress import logger
from afield.config.reading import LabelledReadOptions, ReadOptions
from afield.data.files import is_directory
from afield.data.listed_paths import create_missing_file_error, find_listed_file, find_listed_files
from afield.data.python_inputs import convert_image
from afield.data.records import ImageInput, NoLabelsError, Record, RecordSet, Split, SplitReaders
from afield.data.scanning import is_excluded, is_media_path
from afield.data.table_files import read_table
from afield.data.table_labels import TableLabels, create_multi_label_error, has_box_columns, read_table_labels
from afield.data.tables import Table, TableRow, define_column, format_cell


class ListRow(NamedTuple):
    """A row's line number, and its cells by lower-case column name."""

    line: int
    cells: dict[str, str]


def is_list_file(path: str) -> bool:
    """Return whether `path` is to be read as a list: it is neither a media file, a directory nor a zip archive."""
    return not is_media_path(path) and not is_directory(path)


def read_list(file: str, columns: Sequence[str], options: ReadOptions | None = None) -> list[ListRow]:
    """Read a list that must have `columns`, under these names or their synonyms, or in this order with no header.

    Raises:
        AfieldError: The file is malformed, empty or lacks a column.
    """
    required = [define_column(name, options) for name in columns]
    table = read_table(file, required)
    indices = {name.casefold(): index for index, name in enumerate(table.header)}
    indices |= {column.name: table.require_column(column) for column in required}
    return [
        ListRow(row.number, {name: format_cell(row.values[index]) for name, index in indices.items()})
        for row in table.rows
    ]


def resolve_listed_path(file: str, row: ListRow, column: str = "path") -> str:
    """Return the file that a cell names, relative to the list `file`.

    Raises:
        AfieldError: The cell is empty or there is no such file.
    """
    if path := find_listed_file(os.path.dirname(file), written := row.cells[column]):
        return path
    raise create_missing_file_error(f"{file}, line {row.line}", written, column)


def load_image_table(source: str | Table, options: ReadOptions) -> Table:
    """Return the table in the file `source`, or `source` if it is one."""
    if isinstance(source, Table):
        return source
    return read_table(source, [define_column("path", options), define_column("label", options)])


def read_table_images(source: str | Table, options: ReadOptions) -> list[ImageInput]:
    """Return the images of a table, without those that `options` exclude."""
    table = load_image_table(source, options)
    return [image for image in _resolve_images(table, table.rows, options) if image is not None]


def read_labelled_table(source: str | Table, options: LabelledReadOptions) -> SplitReaders:
    """Return a reader for each split of a table."""
    table = load_image_table(source, options)
    table_labels = read_table_labels(table, options)
    indices_by_split: defaultdict[Split | None, list[int]] = defaultdict(list)
    for index, split in enumerate(table_labels.splits):
        indices_by_split[split].append(index)
    if len(indices_by_split) > 1 and (indices := indices_by_split.pop(None, None)):
        _warn_skipped_rows(table, indices, "in no train, val or test split")
    return {
        split: functools.partial(_read_records, table, table_labels, indices, options)
        for split, indices in indices_by_split.items()
    }


def _read_records(table: Table, table_labels: TableLabels, indices: list[int], options: ReadOptions) -> RecordSet:
    labelled = [index for index in indices if table_labels.labels[index]]
    if not labelled:
        raise NoLabelsError(f"{table.name} has no labels: there is nothing in its {table_labels.description}.")
    if len(labelled) < len(indices):
        _warn_skipped_rows(table, [index for index in indices if not table_labels.labels[index]], "with no label")
    images = _resolve_images(table, [table.rows[index] for index in labelled], options)
    records = [
        Record(image, table_labels.labels[index], table_labels.domains[index] or table.name)
        for index, image in zip(labelled, images, strict=True)
        if image is not None
    ]
    if not records:
        raise AfieldError(f"--exclude matches every image of {table.name}.")
    if has_box_columns(table):
        records = _merge_boxes(table, records)
    layout = f"a list, labels in {table_labels.description}"
    return RecordSet(records, layout, has_integer_labels=table_labels.has_integer_labels)


def _warn_skipped_rows(table: Table, indices: list[int], reason: str) -> None:
    row_count, first = format_count(len(indices), "row"), table.rows[indices[0]].number
    logger.warning("%s: skipped %s %s, first on %s %d.", table.name, row_count, reason, table.row_unit, first)


def _merge_boxes(table: Table, records: list[Record]) -> list[Record]:
    merged: dict[object, Record] = {}
    for record in records:
        first = merged.setdefault(record.image if isinstance(record.image, str) else id(record), record)
        if first.label != record.label:
            location = f"{table.name} is a table of detection boxes, and {record.image!s}"
            raise create_multi_label_error(location, [first.label, record.label])
    return list(merged.values())


def _resolve_images(table: Table, rows: Sequence[TableRow], options: ReadOptions) -> list[ImageInput | None]:
    """Return the image of each row, or None where it is excluded."""
    column_index = table.require_column(define_column("path", options))
    cells = [row.values[column_index] for row in rows]
    images = [convert_image(cell) for cell in cells]
    written = {
        index: format_cell(cell if image is None else image)
        for index, (cell, image) in enumerate(zip(cells, images, strict=True))
        if image is None or isinstance(image, str)
    }
    if table.directory is None or not written:
        files = [find_listed_file("", path) for path in written.values()]
    else:
        files = find_listed_files(table.name, list(written.values()), options.exclude)
    for (index, path), file in zip(written.items(), files, strict=True):
        if options.exclude and _is_path_excluded(table, path, file, options):
            images[index] = None
        elif file is not None:
            images[index] = file
        elif table.directory is None and path:
            raise AfieldError(f"{table.describe_row(rows[index])}: there is no file {path!r}.")
        else:
            raise create_missing_file_error(table.describe_row(rows[index]), path)
    return images


def _is_path_excluded(table: Table, written: str, file: str | None, options: ReadOptions) -> bool:
    directory = table.directory or ""
    relative = file.removeprefix(os.path.join(directory, "")) if file else written.replace("\\", "/")
    return is_excluded(relative, options.exclude, directory)
