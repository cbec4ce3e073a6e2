"""Output of rows as an aligned table, as CSV that is safe in a spreadsheet, or as exact JSON Lines."""

import csv
import io
import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, TextIO

from afield.common.paths import make_relative_path
from afield.data.csv_cells import escape_formula

Format = Literal["table", "csv", "jsonl"]
CSV_DECIMALS = 6
TABLE_DECIMALS = 3


def write_rows(
    columns: Sequence[str], rows: Iterable[Sequence[object]], format: Format | None, stream: TextIO | None = None
) -> None:
    """Write to `stream` or standard output. The default format is a table on a terminal, and CSV in a pipe."""
    stream = stream or sys.stdout
    format = format or ("table" if stream.isatty() else "csv")
    if format == "jsonl":
        stream.writelines(json.dumps(dict(zip(columns, row))) + "\n" for row in rows)
    elif format == "csv":
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(map(escape_formula, columns))
        writer.writerows(map(_format_csv_cell, row) for row in rows)
    else:
        _write_aligned_table(columns, list(rows), stream)
    stream.flush()


def format_list_file(file: Path, columns: Sequence[str], rows: Iterable[Sequence[object]], paths: int = 1) -> bytes:
    """Return a CSV for `file` whose first `paths` columns are relative to it, with a byte order mark for Excel."""
    directory, text = os.path.realpath(file.parent), io.StringIO()
    relative_rows = (
        [*(make_relative_path(os.path.abspath(str(path)), directory) for path in row[:paths]), *row[paths:]]
        for row in rows
    )
    write_rows(columns, relative_rows, "csv", text)
    return text.getvalue().encode("utf-8-sig", "surrogateescape")


def escape_control_characters(text: str) -> str:
    """Escape what is not printable, so that a file name cannot move the cursor or recolour the terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _format_value(value: object, decimals: int) -> str:
    return "" if value is None else f"{value:.{decimals}f}" if isinstance(value, float) else str(value)


def _format_csv_cell(value: object) -> str:
    return escape_formula(value) if isinstance(value, str) else _format_value(value, CSV_DECIMALS)


def _write_aligned_table(columns: Sequence[str], rows: list[Sequence[object]], stream: TextIO) -> None:
    from rich.cells import cell_len

    header, *body = (
        [escape_control_characters(_format_value(value, TABLE_DECIMALS)) for value in row] for row in [columns, *rows]
    )
    widths = [max(map(cell_len, column)) for column in zip(header, *body)]
    is_numeric = [any(isinstance(row[index], int | float) for row in rows) for index in range(len(columns))]
    for cells in [header, ["─" * width for width in widths], *body]:
        padded = []
        for cell, width, aligns_right in zip(cells, widths, is_numeric):
            padding = " " * (width - cell_len(cell))
            padded.append(padding + cell if aligns_right else cell + padding)
        stream.write("  ".join(padded).rstrip() + "\n")
