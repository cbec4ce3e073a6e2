"""A key-value cache for features, in one SQLite file with first-in, first-out eviction."""

import hashlib
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from afield.common.errors import AfieldError
from afield.common.progress import logger
from afield.storage import cache
from afield.storage.sqlite import CorruptDatabaseError, SqliteFile

FILE_NAME = "features.sqlite"
FLUSH_SECONDS = 2.0  # the most work that a kill loses
HASH_BYTES = 16
_CREATE_TABLE = """CREATE TABLE IF NOT EXISTS vectors
                   (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, data BLOB NOT NULL)"""
_SELECT_USED_BYTES = """SELECT (page_count - freelist_count) * page_size
                        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_DELETE_OLDEST = "DELETE FROM vectors WHERE id IN (SELECT id FROM vectors ORDER BY id LIMIT 16)"


class FeatureCache:
    """Thread-safe bytes by key, within a `namespace` that identifies weights, preprocessing and precision.

    A corrupt file is recreated. After any other error, the cache is bypassed.
    """

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace.encode()
        self._database: SqliteFile | None = None
        self._pending: dict[bytes, bytes] = {}
        self._flush_time = time.monotonic()
        self._lock = threading.RLock()
        self._is_disabled = False

    def get(self, key: bytes) -> bytes | None:
        row_key, row = self._compute_hash(key), None
        with self._lock:
            if row_key in self._pending:
                return self._pending[row_key]
            if not self._is_disabled:
                with self._handle_errors():
                    row = self._open_database().fetch_row("SELECT data FROM vectors WHERE digest = ?", row_key)
        if row is None:
            return None
        value, checksum = row[0][:-HASH_BYTES], row[0][-HASH_BYTES:]
        return value if self._compute_hash(value + row_key) == checksum else None  # SQLite does not checksum values

    def put(self, key: bytes, value: bytes) -> None:
        row_key = self._compute_hash(key)
        with self._lock:
            self._pending[row_key] = value
            if time.monotonic() - self._flush_time > FLUSH_SECONDS:
                self.flush()

    def flush(self) -> None:
        with self._lock:
            if self._pending and not self._is_disabled:
                with self._handle_errors(), self._open_database().begin_write() as connection:
                    rows = ((key, value + self._compute_hash(value + key)) for key, value in self._pending.items())
                    connection.executemany("REPLACE INTO vectors (digest, data) VALUES (?, ?)", rows)
                    while connection.execute(_SELECT_USED_BYTES).fetchone()[0] > cache.get_size_limit():
                        if not connection.execute(_DELETE_OLDEST).rowcount:
                            break
            self._pending, self._flush_time = {}, time.monotonic()

    def _compute_hash(self, content: bytes) -> bytes:
        return hashlib.sha256(self._namespace + content).digest()[:HASH_BYTES]

    def _open_database(self) -> SqliteFile:
        if self._database is None:
            self._database = SqliteFile(cache.get_cache_directory("features") / FILE_NAME)
            self._database.fetch_row(_CREATE_TABLE)
        return self._database

    @contextmanager
    def _handle_errors(self) -> Iterator[None]:
        try:
            yield
        except CorruptDatabaseError:
            logger.warning("The feature cache was corrupt and is recreated.")
            if self._database:
                self._database.close()  # Windows cannot delete an open file
            self._database = None
            cache.delete_entry("features", FILE_NAME)
            self._is_disabled = (cache.get_cache_directory("features") / FILE_NAME).exists()
        except AfieldError as error:
            cache.warn_unwritable(cache.get_cache_directory("features").parent, str(error.__cause__ or error))
            self._is_disabled = True
