"""A thread-safe SQLite connection with transactions, whose errors name the file."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from afield.common.errors import AfieldError

BUSY_TIMEOUT_SECONDS = 120
PAGE_BYTES = 16384  # ten descriptors a page; 4096 bytes would waste a quarter of each


class CorruptDatabaseError(AfieldError):
    """The file is not a valid SQLite database with the expected schema."""


class SqliteFile:
    """One connection that threads share, inside `begin_read` or `begin_write`.

    It uses the rollback journal, which unlike WAL works on network drives and read-only media.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        with self._translate_errors():
            self.connection = sqlite3.connect(
                path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self.connection.execute(f"PRAGMA page_size = {PAGE_BYTES}")
            self.connection.execute("PRAGMA trusted_schema = OFF")

    def __del__(self) -> None:
        if hasattr(self, "connection"):
            self.close()

    def close(self) -> None:
        self.connection.close()

    @contextmanager
    def begin_read(self) -> Iterator[sqlite3.Connection]:
        """Provide a consistent snapshot. Other processes cannot commit until the block ends."""
        with self._begin("BEGIN"):
            yield self.connection

    @contextmanager
    def begin_write(self) -> Iterator[sqlite3.Connection]:
        with self._begin("BEGIN IMMEDIATE"):
            yield self.connection

    def fetch_row(self, query: str, *parameters: object) -> tuple | None:
        """Return the first row of one statement, which is a transaction by itself."""
        with self._lock, self._translate_errors():
            return self.connection.execute(query, parameters).fetchone()

    @contextmanager
    def _begin(self, statement: str) -> Iterator[None]:
        with self._lock, self._translate_errors():
            if self.connection.in_transaction:
                yield
            else:
                with self.connection:
                    self.connection.execute(statement)
                    yield

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
                raise CorruptDatabaseError(f"{self.path} is corrupt ({error}). Delete it and rebuild it.") from error
            raise AfieldError(f"Could not use {self.path}: {error}. Its committed content is intact.") from error
