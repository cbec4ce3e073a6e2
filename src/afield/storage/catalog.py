"""The files of an index and the image id of each. Paths are relative to a root, so that a collection can move."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from afield.common.paths import is_within, make_relative_path
from afield.data.files import FileSignature, is_file, read_file_signature
from afield.storage.database import IN_IDS, IndexDatabase, encode_ids

RELOCATION_SAMPLE_SIZE = 20  # files that are looked for at a root's position relative to the index

# Stored values: a whole directory; single files of a directory; a list file's entries; data without a file.
type RootKind = Literal["folder", "files", "list", "names"]


class FileEntry(NamedTuple):
    signature: FileSignature
    image_id: int  # files with equal content share it


@dataclass(frozen=True)
class Root:
    id: int
    path: str  # absolute, at its current location
    kind: RootKind

    def get_file_path(self, relative_path: str) -> str:
        if self.kind == "names":
            return relative_path
        directory = os.path.dirname(self.path) if self.kind == "list" else self.path
        return os.path.normpath(os.path.join(directory, relative_path))

    def get_prefix(self, directory: str) -> str | None:
        """Return the prefix of the relative paths under `directory`, or None if that is outside this root."""
        if self.kind != "folder" or not is_within(directory, self.path):
            return None
        return "" if directory == self.path else make_relative_path(directory, self.path) + "/"


class IndexCatalog:
    def __init__(self, database: IndexDatabase) -> None:
        self.database = database
        self._index_directory = os.path.dirname(os.path.realpath(database.path))

    def list_roots(self) -> list[Root]:
        rows = self.database.fetch_rows("SELECT id, absolute, relative, kind FROM roots")
        return [self._locate_root(*row) for row in rows]

    def save_root(self, path: str, kind: RootKind, root_id: int | None = None) -> Root:
        """Add a root or, with `root_id`, store the current location of that root."""
        with self.database.begin_write() as connection:
            row = root_id, os.fsencode(path), os.fsencode(make_relative_path(path, self._index_directory)), kind
            return Root(connection.execute("REPLACE INTO roots VALUES (?, ?, ?, ?)", row).lastrowid or 0, path, kind)

    def get_or_create_root(self, path: str, kind: RootKind) -> Root:
        """Return the root that contains `path`. A new directory absorbs the roots inside it."""
        roots = self.list_roots()
        matching = [root for root in roots if kind in ("folder", "files") and root.get_prefix(path) is not None]
        matching += [root for root in roots if (root.path, root.kind) == (path, kind)]
        root = self.save_root(matching[0].path, matching[0].kind, matching[0].id) if matching else None
        root = root or self.save_root(path, kind)
        for inner in roots if kind == "folder" else ():
            if inner.id != root.id and inner.kind in ("folder", "files") and is_within(inner.path, path):
                self._merge_root(inner, root)
        return root

    def delete_empty_roots(self) -> None:
        with self.database.begin_write() as connection:
            connection.execute("DELETE FROM roots WHERE NOT EXISTS (SELECT 1 FROM files WHERE root = roots.id)")
            for table_name in "mount_points", "path_columns":
                connection.execute(f"DELETE FROM {table_name} WHERE root NOT IN (SELECT id FROM roots)")

    def list_files(self, root: Root, prefix: str = "") -> dict[str, FileEntry]:
        """Return the files of `root` whose relative paths start with `prefix`."""
        query = "SELECT path, size, modified, changed, vector FROM files WHERE root = ? AND path >= ? AND path < ?"
        start = os.fsencode(prefix)
        rows = self.database.fetch_rows(query, root.id, start, start + b"\xff\xff\xff")
        return {os.fsdecode(row[0]): FileEntry(row[1:4], row[4]) for row in rows}

    def list_files_under(self, root: Root, path: str) -> dict[str, FileEntry]:
        """Return the files of `root` that are `path` or inside it."""
        if root.kind in ("folder", "files") and is_within(root.path, path):
            return self.list_files(root)
        prefix = root.get_prefix(path)
        if root.kind == "folder" and prefix is None:
            return {}
        files = self.list_files(root, (prefix or "").removesuffix("/"))
        return {name: entry for name, entry in files.items() if is_within(root.get_file_path(name), path)}

    def link_files(self, root: Root, files: Iterable[tuple[str, FileEntry]]) -> None:
        rows = ((root.id, os.fsencode(path), *entry.signature, entry.image_id) for path, entry in files)
        with self.database.begin_write() as connection:
            connection.executemany("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", rows)

    def unlink_files(self, root: Root, paths: Iterable[str]) -> None:
        rows = ((root.id, os.fsencode(path)) for path in paths)
        with self.database.begin_write() as connection:
            connection.executemany("DELETE FROM files WHERE root = ? AND path = ?", rows)

    def count_files(self) -> int:
        roots = self.list_roots()
        if any(root.kind == "list" for root in roots):  # a list may name a file of another root
            return len({root.get_file_path(path) for root in roots for path in self.list_files(root)})
        return self.database.fetch_rows("SELECT count(*) FROM files")[0][0]

    def list_file_sizes(self) -> set[int]:
        return {row[0] for row in self.database.fetch_rows("SELECT DISTINCT size FROM files")}

    def list_image_ids(self, min_file_count: int = 1) -> np.ndarray:
        rows = self.database.fetch_rows("SELECT vector FROM files GROUP BY vector HAVING count(*) >= ?", min_file_count)
        return np.array([row[0] for row in rows], np.int64)

    def find_files(self, image_ids: Iterable[int]) -> dict[int, dict[str, FileSignature]]:
        """Return the signatures of each image's files, by absolute path in sorted order."""
        query = f"SELECT vector, root, path, size, modified, changed FROM files WHERE vector {IN_IDS}"
        with self.database.begin_read():
            roots, rows = self.list_roots(), self.database.fetch_rows(query, *encode_ids(image_ids))
        roots_by_id, files = {root.id: root for root in roots}, defaultdict[int, dict[str, FileSignature]](dict)
        for row in rows:
            files[row[0]][roots_by_id[row[1]].get_file_path(os.fsdecode(row[2]))] = row[3:]
        return {image_id: dict(sorted(signatures.items())) for image_id, signatures in files.items()}

    def list_mount_points(self, root: Root) -> list[str]:
        rows = self.database.fetch_rows("SELECT path FROM mount_points WHERE root = ?", root.id)
        return [os.fsdecode(row[0]) for row in rows]

    def add_mount_points(self, root: Root, relative_paths: Sequence[str]) -> None:
        with self.database.begin_write() as connection:
            rows = ((root.id, os.fsencode(path)) for path in relative_paths)
            connection.executemany("INSERT OR IGNORE INTO mount_points VALUES (?, ?)", rows)

    def get_path_column(self, root: Root) -> str | None:
        if self.database.get_format_version() < 2:  # roots are listed before the migration
            return None
        row = self.database.fetch_row("SELECT name FROM path_columns WHERE root = ?", root.id)
        return row[0] if row else None

    def set_path_column(self, root: Root, name: str) -> None:
        with self.database.begin_write() as connection:
            connection.execute("REPLACE INTO path_columns VALUES (?, ?)", (root.id, name))

    def _merge_root(self, inner: Root, outer: Root) -> None:
        prefix = outer.get_prefix(inner.path) or ""
        with self.database.begin_write() as connection:
            self.link_files(outer, [(prefix + path, entry) for path, entry in self.list_files(inner).items()])
            self.add_mount_points(outer, [prefix + path for path in self.list_mount_points(inner)])
            connection.execute("DELETE FROM files WHERE root = ?", (inner.id,))
            connection.execute("DELETE FROM mount_points WHERE root = ?", (inner.id,))
            connection.execute("DELETE FROM roots WHERE id = ?", (inner.id,))

    def _locate_root(self, root_id: int, absolute: bytes, relative: bytes, kind: RootKind) -> Root:
        """Prefer the location relative to the index if it has the files, as on a drive that is mounted elsewhere."""
        root = Root(root_id, os.fsdecode(absolute), kind)
        moved = Root(root_id, os.path.normpath(os.path.join(self._index_directory, os.fsdecode(relative))), kind)
        if kind != "names" and moved != root:
            query = "SELECT path, size FROM files WHERE root = ? LIMIT ?"
            for relative_path, size in self.database.fetch_rows(query, root_id, RELOCATION_SAMPLE_SIZE):
                path = moved.get_file_path(os.fsdecode(relative_path))
                if is_file(path) and read_file_signature(path)[0] == size:
                    return moved
        return root
