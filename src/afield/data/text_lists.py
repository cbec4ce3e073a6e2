"""Parsing of text lists: CSV or TSV with a header, `path label` lines, or one path a line."""

import csv
import io
import os
from collections.abc import Iterator, Sequence

from afield.common.errors import AfieldError
from afield.data.csv_cells import unescape_formula
from afield.data.records import MissingColumnError
from afield.data.scanning import is_media_path
from afield.data.tables import HEADER_SEARCH_ROWS, Column, Table, TableRow, normalize_column_name, score_header

DELIMITERS = ",;\t|"


def parse_text_list(file: str, text: str, columns: Sequence[Column]) -> Table:
    """Parse the text of `file`. A list without a header has `columns`, in that order."""
    lines = io.StringIO(text + "\n", newline="").readlines()
    try:
        if location := _find_header(lines, columns):
            header_index, delimiter = location
            header = _split_cells(lines[header_index], delimiter)
            rows = list(_parse_rows(file, lines, header_index + 1, delimiter, header))
        else:
            header = [column.override or column.name for column in columns]
            rows = list(_parse_headerless_rows(file, lines, columns))
    except csv.Error as error:
        raise AfieldError(f"{file} is not a readable list: {error}.") from error
    return Table(file, header, rows, os.path.dirname(file), "line")


def _split_cells(line: str, delimiter: str) -> list[str]:
    return _clean_cells(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))


def _clean_cells(cells: list[str]) -> list[str]:
    return [unescape_formula(cell.strip()) for cell in cells]


def _find_header(lines: list[str], columns: Sequence[Column]) -> tuple[int, str] | None:
    """Return the index and the delimiter of the line that is most like a header."""
    scores = {}
    for index, line in enumerate(lines[:HEADER_SEARCH_ROWS]):
        candidates = {delimiter: _split_cells(line, delimiter) for delimiter in DELIMITERS}
        if not any(is_media_path(cell) for cells in candidates.values() for cell in cells):
            for delimiter, cells in candidates.items():
                if score := score_header(cells, columns):
                    scores[index, delimiter] = score
    return max(scores, key=scores.__getitem__, default=None)


def _parse_rows(file: str, lines: list[str], start: int, delimiter: str, header: list[str]) -> Iterator[TableRow]:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    header_keys = [normalize_column_name(name) for name in header]
    first = start  # the index of the current record's first line
    try:
        for raw_cells in reader:
            record_lines = lines[first : start + reader.line_num]
            if len(record_lines) > 1 or (raw_cells and raw_cells[-1].endswith("\n")):
                _validate_multiline_record(record_lines, delimiter)
            if _is_data_row(cells := _clean_cells(raw_cells), header_keys):
                if any(cells[len(header) :]):
                    raise AfieldError(
                        f"{file}, line {first + 1}: more cells than the header has. Quote a cell with {delimiter!r}."
                    )
                yield TableRow(first + 1, cells + [""] * (len(header) - len(cells)))
            first += len(record_lines)
    except csv.Error as error:
        raise AfieldError(f"{file}, line {first + 1}: a quote is not closed ({error}).") from error


def _is_data_row(cells: list[str], header_keys: list[str]) -> bool:
    """Return False for a blank row, a comment, and a header that concatenated exports repeat."""
    if not any(cells) or (cells[0].startswith("# ") and not any(map(is_media_path, cells))):
        return False
    return len(cells) != len(header_keys) or any(normalize_column_name(c) != key for c, key in zip(cells, header_keys))


def _validate_multiline_record(record_lines: list[str], delimiter: str) -> None:
    """Raise csv.Error if a quoted cell has absorbed the rows below it, rather than holding a note of several lines."""
    next(csv.reader(record_lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    for line in record_lines[1:]:
        # The cells after a closing quote belong to this record. Those before it should not look like a row.
        cells = line.partition('"')[0].split(delimiter)
        if len(cells) > 1 and any(is_media_path(cell.strip()) for cell in cells):
            raise csv.Error("its cell contains other rows")


def _parse_headerless_rows(file: str, lines: list[str], columns: Sequence[Column]) -> Iterator[TableRow]:
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line.strip(DELIMITERS + ' "'):
            continue
        cells = _split_headerless_line(line)
        if not is_media_path(cells[0]):
            if line.startswith("#"):
                continue
            header = ",".join(column.override or column.name for column in columns)
            advice = " --path-column and --label-column choose other columns." if columns[0].name == "path" else ""
            raise MissingColumnError(
                f"{file}, line {number}: expected an image path or the header {header}, "
                f"but found {line[:80]!r}.{advice}"
            )
        if _has_unclosed_quote(line):
            raise AfieldError(f"{file}, line {number}: a quote is not closed.")
        yield TableRow(number, (cells + [""] * len(columns))[: len(columns)])


def _has_unclosed_quote(line: str) -> bool:
    readers = (csv.reader([line + "\n"], delimiter=delimiter, skipinitialspace=True) for delimiter in DELIMITERS)
    return line.count('"') % 2 == 1 and any(next(reader)[-1].endswith("\n") for reader in readers)


def _split_headerless_line(line: str) -> list[str]:
    """Split a line into cells. A path may hold spaces and commas, so a label after a space is taken from the right."""
    for delimiter in sorted(DELIMITERS, key=lambda delimiter: delimiter not in line):
        if is_media_path((cells := _split_cells(line, delimiter))[0]):
            return cells
    words = line.split(" ")
    for end in range(len(words) - 1, 0, -1):
        if is_media_path(path := " ".join(words[:end]).strip().strip('"')):
            return [path, " ".join(words[end:]).strip()]
    return [line]
