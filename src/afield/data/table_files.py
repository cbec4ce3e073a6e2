"""Loading of a table from a text file, JSON, a spreadsheet or Parquet."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

from afield.common import limits
from afield.common.errors import AfieldError
from afield.data.files import get_suffix, open_file, read_file_signature
from afield.data.scanning import SPREADSHEET_SUFFIXES, is_media_path
from afield.data.tables import HEADER_SEARCH_ROWS, Column, Table, TableRow, format_cell, score_header, tabulate_records
from afield.data.text_lists import parse_text_list

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

ENCODING_ADVICE = "Save the list as 'CSV UTF-8'."
_UNSUPPORTED_ARCHIVE_SUFFIXES = frozenset({"tar", "tgz", "gz", "bz2", "xz", "zst", "7z", "rar"})

type _SheetRows = list[tuple[int, list[str]]]


def read_table(file: str, columns: Sequence[Column]) -> Table:
    """Load the table in `file`. `columns` identify its header, and the first of them must be present.

    Raises:
        AfieldError: The file is unreadable, malformed, too large or has no rows.
    """
    suffix = get_suffix(file)
    if suffix in _UNSUPPORTED_ARCHIVE_SUFFIXES:
        raise AfieldError(f"{file} is compressed in a format other than zip. Extract it first.")
    if suffix == "numbers":
        raise AfieldError(f"{file} is a Numbers document. Export it as xlsx or CSV.")
    try:
        limits.check_limit(read_file_signature(file)[0], limits.MAX_LIST_BYTES, f"Bytes in the list {file}")
        stream = open_file(file)
    except OSError as error:
        raise AfieldError(f"{file} cannot be opened: {error.strerror}.") from error
    with stream:
        if suffix in SPREADSHEET_SUFFIXES:
            table = _read_spreadsheet(file, stream, columns)
        elif suffix == "parquet":
            table = _read_parquet(file, stream)
        elif suffix in ("json", "jsonl", "ndjson"):
            table = _parse_json(file, _read_text(file, stream))
        else:
            table = parse_text_list(file, _read_text(file, stream), columns)
    if not table.rows:
        raise AfieldError(f"{file} lists no images.")
    limits.check_limit(len(table.rows), limits.MAX_FILES, f"Rows in {file}")
    return table


def is_coco_document(document: object) -> bool:
    """Return whether parsed JSON is a COCO annotation file."""
    return isinstance(document, dict) and {"images", "annotations"} <= document.keys()


def _read_text(file: str, stream: BinaryIO) -> str:
    if b"\0" in (start := stream.read(4096)):
        raise AfieldError(f"{file} is neither an image nor UTF-8 text. {ENCODING_ADVICE}")
    return (start + stream.read()).decode("utf-8-sig", "surrogateescape")  # file names need not be valid UTF-8


def _parse_json(file: str, text: str) -> Table:
    """Parse JSON Lines, or one array of objects."""
    is_array = text.lstrip().startswith("[")
    is_document = is_array or (get_suffix(file) == "json" and "}\n{" not in text.replace("\r", ""))
    row_unit, records = "item" if is_array else "line", []
    for line, part in enumerate([text] if is_document else text.split("\n"), 1):
        try:
            values = [] if not part.strip() else json.loads(part) if is_array else [json.loads(part)]
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            raise AfieldError(f"{file}, line {line}: invalid JSON: {getattr(error, 'msg', error)}.") from error
        for number, record in enumerate(values, line):
            if not isinstance(record, dict):
                raise AfieldError(f"{file}, {row_unit} {number}: expected an object, but found {record!r:.80}.")
            if is_coco_document(record):
                raise AfieldError(f"{file} is in COCO format. Pass the directory that holds both it and its images.")
            records.append((number, record))
    return Table(file, *tabulate_records(records), os.path.dirname(file), row_unit)


def _read_spreadsheet(file: str, stream: BinaryIO, columns: Sequence[Column]) -> Table:
    import python_calamine

    try:
        with python_calamine.CalamineWorkbook.from_filelike(stream) as workbook:
            visible = python_calamine.SheetVisibleEnum.Visible
            sheets = {
                sheet.name: _read_sheet(workbook.get_sheet_by_name(sheet.name, load_merged_cells=True))
                for sheet in workbook.sheets_metadata
                if sheet.visible == visible
            }
    except python_calamine.CalamineError as error:
        raise AfieldError(f"{file} is not a readable spreadsheet: {error}.") from error
    rows = _select_sheet(file, sheets, columns)
    if rows and not is_media_path(rows[0][1][0]):
        header = rows[0][1]
    else:
        header = [column.override or column.name for column in columns]
    body = [TableRow(number, cells + [""] * (len(header) - len(cells))) for number, cells in rows if cells != header]
    return Table(file, header, body, os.path.dirname(file))


def _read_sheet(sheet: CalamineSheet) -> _SheetRows:
    """Return the rows that are not empty. A cell that is merged over several rows has its value in each."""
    from python_calamine import MergedCellsNotSupported

    rows = [[format_cell(value) for value in values] for values in sheet.to_python(skip_empty_area=False)]
    with suppress(MergedCellsNotSupported):  # in ODS
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            for cells in rows[top + 1 : bottom + 1]:
                if any(cells) and left < len(cells):
                    cells[left] = rows[top][left]
    return [(number, cells) for number, cells in enumerate(rows, 1) if any(cells)]


def _select_sheet(file: str, sheets: Mapping[str, _SheetRows], columns: Sequence[Column]) -> _SheetRows:
    """Return the rows of the one sheet with the best header, from that header on, or else the first sheet's."""
    scores = {
        (name, index): score
        for name, rows in sheets.items()
        for index, (_, cells) in enumerate(rows[:HEADER_SEARCH_ROWS])
        if (score := score_header(cells, columns)) and not any(map(is_media_path, cells))
    }
    if not scores:
        return next(filter(None, sheets.values()), [])
    best_name, header_index = best = max(scores, key=scores.__getitem__)
    if len(tied := {name for (name, _), score in scores.items() if score[:2] == scores[best][:2]}) > 1:
        raise AfieldError(f"{file} has several sheets of images: {', '.join(sorted(tied))}. Save each as a file.")
    return sheets[best_name][header_index:]


def _read_parquet(file: str, stream: BinaryIO) -> Table:
    from arro3.io import read_parquet

    try:
        reader = read_parquet(stream)
        class_names = _parse_class_names(reader.schema.metadata_str)
        content = reader.read_all()
        columns = [column.to_pylist() for column in content.columns]
    except Exception as error:  # arro3 raises plain exceptions
        raise AfieldError(f"{file} is not a readable Parquet file: {error}.") from error
    rows = [TableRow(number, values) for number, values in enumerate(zip(*columns), 1)]
    return Table(file, content.column_names, rows, os.path.dirname(file), class_names=class_names)


def _parse_class_names(metadata: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the names that Hugging Face Datasets stores for its columns of class indices."""
    features = json.loads(metadata.get("huggingface", "{}")).get("info", {}).get("features", {})
    return {name: feature["names"] for name, feature in features.items() if "names" in feature}
