"""The SQLite database of an index: its schema, its migration and its metadata."""

import json
from collections.abc import Iterable
from pathlib import Path

from afield.storage.model_artifact import check_format_version
from afield.storage.sqlite import SqliteFile

APPLICATION_ID = int.from_bytes(b"afld")
_CODE_COLUMNS = "(block INTEGER PRIMARY KEY, live BLOB NOT NULL, bits BLOB NOT NULL)"
# The statements that lead to each format version. A search reads only the tables of version 1 unless the index has
# regions, so version 1 is searched without a migration, also on read-only media.
MIGRATIONS = (
    (
        f"PRAGMA application_id = {APPLICATION_ID}",
        "CREATE TABLE meta (key TEXT PRIMARY KEY, value BLOB NOT NULL)",
        "CREATE TABLE vectors (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, data BLOB NOT NULL)",
        f"CREATE TABLE codes {_CODE_COLUMNS}",
        """CREATE TABLE roots (id INTEGER PRIMARY KEY, absolute BLOB NOT NULL, relative BLOB NOT NULL,
           kind TEXT NOT NULL)""",
        """CREATE TABLE files (root INTEGER NOT NULL, path BLOB NOT NULL, size INTEGER NOT NULL,
           modified INTEGER NOT NULL, changed INTEGER NOT NULL, vector INTEGER NOT NULL, PRIMARY KEY (root, path))
           WITHOUT ROWID""",
        "CREATE INDEX files_by_vector ON files (vector)",
    ),
    (
        "CREATE TABLE tiles (id INTEGER PRIMARY KEY, data BLOB NOT NULL)",
        f"CREATE TABLE tile_codes {_CODE_COLUMNS}",
        "CREATE TABLE regions (id INTEGER PRIMARY KEY, data BLOB NOT NULL)",
        f"CREATE TABLE region_codes {_CODE_COLUMNS}",
        """CREATE TABLE patches (id INTEGER PRIMARY KEY, width INTEGER NOT NULL, height INTEGER NOT NULL,
           data BLOB NOT NULL)""",
        "CREATE TABLE mount_points (root INTEGER NOT NULL, path BLOB NOT NULL, PRIMARY KEY (root, path))",
        "CREATE TABLE path_columns (root INTEGER PRIMARY KEY, name TEXT NOT NULL)",
        "CREATE TABLE legacy_vectors (id INTEGER PRIMARY KEY)",
        "INSERT INTO legacy_vectors SELECT id FROM vectors",
    ),
)
FORMAT_VERSION = len(MIGRATIONS)
IN_IDS = "IN (SELECT value FROM json_each(?))"  # takes any number of ids as one parameter, see `encode_ids`


def encode_ids(ids: Iterable[int]) -> tuple[str]:
    """Return the parameters of a statement that contains `IN_IDS`."""
    return (json.dumps(list(map(int, ids))),)


def is_index_file(path: Path) -> bool:
    with open(path, "rb") as file:
        header = file.read(72)
    return header.startswith(b"SQLite format 3") and int.from_bytes(header[68:72]) == APPLICATION_ID


class IndexDatabase(SqliteFile):
    def __init__(self, path: Path, create: bool = False) -> None:
        super().__init__(path)
        if create:
            self.migrate()
        check_format_version(self.get_format_version(), FORMAT_VERSION, path)

    def migrate(self) -> None:
        """Upgrade to the current format in one transaction, which a kill rolls back."""
        if self.get_format_version() < FORMAT_VERSION:
            with self.begin_write() as connection:
                for statements in MIGRATIONS[self.get_format_version() :]:
                    for statement in statements:
                        connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def get_format_version(self) -> int:
        return self.fetch_rows("PRAGMA user_version")[0][0]

    def get_revision(self) -> tuple[int, int]:
        """Return a value that changes whenever this or another connection writes."""
        return self.fetch_rows("PRAGMA data_version")[0][0], self.connection.total_changes

    def fetch_rows(self, query: str, *parameters: object) -> list[tuple]:
        with self.begin_read() as connection:
            return connection.execute(query, parameters).fetchall()

    def get_metadata(self, key: str) -> bytes | None:
        row = self.fetch_row("SELECT value FROM meta WHERE key = ?", key)
        return row[0] if row else None

    def set_metadata(self, values: dict[str, bytes]) -> None:
        with self.begin_write() as connection:
            connection.executemany("REPLACE INTO meta VALUES (?, ?)", values.items())

    def delete_metadata(self, key: str) -> None:
        with self.begin_write() as connection:
            connection.execute("DELETE FROM meta WHERE key = ?", (key,))
