"""The labels of a review, as CSV lists that `afield fit` reads.

The files are the only state. Each edit reads them again if they have changed, and replaces them atomically, so edits
from other processes and from a spreadsheet are kept, with any columns that the user added.
"""

import io
import os
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from afield.common import outputs
from afield.common.errors import AfieldError
from afield.common.hashing import compute_cache_key
from afield.common.paths import make_relative_path
from afield.data.decoding import get_file_signature
from afield.data.list_files import read_list
from afield.data.table_writer import write_rows

LABELS_NAME = "labels.csv"
UNGROUPED_NAME = "ungrouped.csv"
_LIST_WITHOUT_ROWS = re.compile(rb"(\xef\xbb\xbf)?(path\b[^\r\n]*+)?\s*")  # which `read_list` refuses

type Cells = dict[str, str]  # by column name


@dataclass(frozen=True)
class Annotations:
    """The label of each absolute path, and the paths that the user took out of their groups."""

    labels: Mapping[str, str] = field(default_factory=dict)
    ungrouped: frozenset[str] = frozenset()

    @cached_property
    def labels_digest(self) -> str:
        """Identifies `labels`, whatever their order."""
        return compute_cache_key(self.labels)

    @cached_property
    def version(self) -> str:
        """Identifies `labels` and `ungrouped`."""
        return compute_cache_key(self.labels_digest, sorted(self.ungrouped))


class LabelStore:
    """`labels.csv` and `ungrouped.csv` in `directory`, which is created by the first edit."""

    def __init__(self, directory: Path) -> None:
        self.labels_file = directory / LABELS_NAME
        self._labels = _ListFile(self.labels_file, ["path", "label"])
        self._ungrouped = _ListFile(directory / UNGROUPED_NAME, ["path"])
        self._annotations = Annotations()
        self._thread_lock, self._file_lock = threading.RLock(), FileLock(directory / ".lock")

    def read_annotations(self) -> Annotations:
        """Return what the files hold now, or raise `AfieldError` if one cannot be parsed."""
        with self._thread_lock:
            for list_file in self._labels, self._ungrouped:
                if list_file.reload_rows():
                    self._update_snapshot()
            return self._annotations

    def apply_edit(
        self, labels: Mapping[str, str | None], ungrouped: Mapping[str, bool]
    ) -> tuple[Annotations, Annotations]:
        """Store changes by absolute path, where None removes a label. Return the annotations before and after."""
        for path in *labels, *ungrouped:
            if "\n" in path or "\r" in path:
                raise AfieldError(f"A list cannot hold the path {path!r}, which has a line break. Rename the file.")
        try:
            self.labels_file.parent.mkdir(exist_ok=True)
            with self._thread_lock, self._file_lock:
                before = self.read_annotations()
                try:
                    self._labels.update_rows(
                        {path: {"label": label} if label else None for path, label in labels.items()}
                    )
                    self._ungrouped.update_rows({path: {} if value else None for path, value in ungrouped.items()})
                finally:
                    self._update_snapshot()
                return before, self._annotations
        except OSError as error:
            raise AfieldError(f"Cannot save the labels in {self.labels_file.parent}: {error.strerror}.") from error

    def _update_snapshot(self) -> None:
        labels = {path: cells["label"] for path, cells in self._labels.rows.items() if cells["label"]}
        self._annotations = Annotations(labels, frozenset(self._ungrouped.rows))


class _ListFile:
    """The rows of one list by absolute path. A row whose image is missing is kept, as its drive may be unplugged."""

    def __init__(self, file: Path, columns: Sequence[str]) -> None:
        self._file, self._columns = file, columns
        self._directory = os.path.realpath(file.parent)
        self._signature: object = None
        self.rows: dict[str, Cells] = {}

    def reload_rows(self) -> bool:
        """Read the file if it has changed, and return whether it had."""
        signature = self._read_signature()
        if signature == self._signature:
            return False
        has_rows = signature and not _LIST_WITHOUT_ROWS.fullmatch(self._file.read_bytes())
        rows = read_list(str(self._file), self._columns) if has_rows else []
        self.rows = {os.path.normpath(os.path.join(self._directory, row.cells["path"])): row.cells for row in rows}
        self._signature = signature
        return True

    def update_rows(self, changes: Mapping[str, Cells | None]) -> None:
        """Merge cells into the row of each path, or delete the row for None, and write the file."""
        if not changes:
            return
        rows = dict(self.rows)
        for path, cells in changes.items():
            if cells is None:
                rows.pop(path, None)
            else:
                rows[path] = (rows.get(path) or {"path": make_relative_path(path, self._directory)}) | cells
        columns = list(dict.fromkeys([*self._columns, *next(iter(self.rows.values()), ())]))
        text = io.StringIO()
        write_rows(columns, ([cells.get(name, "") for name in columns] for cells in rows.values()), "csv", text)
        outputs.write_atomically(self._file, text.getvalue().encode("utf-8-sig", "surrogateescape"))
        self.rows, self._signature = rows, self._read_signature()

    def _read_signature(self) -> object:
        return get_file_signature(str(self._file)) if self._file.exists() else None
