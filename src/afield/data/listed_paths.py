"""Resolution of the paths and ids in a table to files."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from afield.common.errors import AfieldError
from afield.common.formatting import format_truncated_list
from afield.data.files import is_file
from afield.data.scanning import list_directory
from afield.data.splits import find_split_in_file_name, parse_split_name
from afield.data.table_files import ENCODING_ADVICE

ID_SEARCH_DEPTH = 3  # levels below a table; the bound keeps a wrong list in a home directory quick to refuse


class FileLookup:
    """Finds the files of a tree by the end of their path, with or without its extension."""

    def __init__(self, root: str, files: Sequence[str]) -> None:
        self._root = root
        self._by_path = {_normalize_path(file): file for file in files}
        self._by_name: defaultdict[str, list[str]] = defaultdict(list)
        self._directories = set[str]()
        for path in self._by_path:
            directory, name = posixpath.split(path)
            self._by_name[name].append(path)
            self._by_name[posixpath.splitext(name)[0]].append(path)
            while directory and directory not in self._directories:
                self._directories.add(directory)
                directory = posixpath.dirname(directory)

    def find_file(self, written: str, table_file: str) -> str | None:
        """Return the file that `table_file`, a path in the same tree, means by `written`.

        Raises:
            AfieldError: Several files match.
        """
        path = _normalize_path(re.sub(r"^(\d+)\.0$", r"\1", written))  # pandas writes ids as floats if one is missing
        directory, table_name = posixpath.split(_normalize_path(table_file))
        if file := self._by_path.get(posixpath.normpath(posixpath.join(directory, path))):
            return file
        # A table beside images describes those alone. One in a directory of its own describes the whole tree.
        prefix = f"{directory}/" if directory in self._directories else ""
        if not prefix and (file := self._by_path.get(path)):
            return file
        matches = [
            match
            for match in self._by_name.get(posixpath.basename(path), ())
            if match.startswith(prefix)
            and (f"/{match}".endswith(f"/{path}") or f"/{posixpath.splitext(match)[0]}".endswith(f"/{path}"))
        ]
        if len(matches) > 1:
            # Competitions number their training and test images alike, and publish labels for the former only.
            split = find_split_in_file_name(table_name) or ("train" if table_name.startswith("labels.") else None)
            matches = [m for m in matches if split and split in map(parse_split_name, m.split("/")[:-1])] or matches
        if len(matches) > 1:
            raise AfieldError(
                f"{os.path.join(self._root, table_file)}: {written!r} matches several files: "
                f"{format_truncated_list(matches, 3)}. Write the whole path, or skip the others with --exclude."
            )
        return self._by_path[matches[0]] if matches else None


def find_listed_file(directory: str, written: str) -> str | None:
    """Return the file at `written`, relative to `directory`, with any separator and Unicode normalisation."""
    if is_file(path := os.path.join(directory, written)):
        return path
    slashed = written.replace("\\", "/")
    spellings = {slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)} - {written}
    return next(filter(is_file, (os.path.join(directory, spelling) for spelling in sorted(spellings))), None)


def find_listed_files(table_file: str, written_paths: Sequence[str], exclude: Sequence[str]) -> list[str | None]:
    """Resolve a table's paths. If none is a path, they are ids or names of files below the table."""
    directory, table_name = os.path.split(table_file)
    if any(files := [find_listed_file(directory, written) for written in written_paths]):
        return files
    # An id of an excluded file must still resolve, so that its row is skipped and not reported as missing.
    scans = [list_directory(directory or ".", globs, ID_SEARCH_DEPTH) for globs in ([exclude, ()] if exclude else [()])]
    lookups = [FileLookup(directory, scan.images) for scan in scans]
    matches = (
        next(filter(None, (lookup.find_file(written, table_name) for lookup in lookups)), None)
        for written in written_paths
    )
    return [match and os.path.join(directory, match) for match in matches]


def create_missing_file_error(location: str, written: str, column: str = "path") -> AfieldError:
    """Return the error for a cell that names no file."""
    if not written:
        return AfieldError(f"{location}: the {column} is empty.")
    advice = ENCODING_ADVICE if has_invalid_bytes(written) else "Paths are relative to the list."
    return AfieldError(f"{location}: there is no file {written!r}. {advice}")


def has_invalid_bytes(text: str) -> bool:
    """Return whether `text` was decoded from bytes that are not UTF-8."""
    return not text.isascii() and any("\ud800" <= character <= "\udfff" for character in text)


def _normalize_path(path: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))
