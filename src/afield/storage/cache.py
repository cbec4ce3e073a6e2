"""The cache directory. Every entry can be recomputed, so a corrupt, full or read-only cache never stops a job."""

import functools
import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from afield.common.errors import AfieldError
from afield.common.hashing import compute_cache_key
from afield.common.outputs import write_atomically
from afield.common.progress import logger

Section = Literal["features", "compiled", "backbones", "training"]
CHECKSUM_BYTES = 4
DEFAULT_LIMIT_GB = 4


def get_cache_directory(section: Section) -> Path:
    """Return the directory of `section`, creating it if the cache is writable."""
    root = Path(os.environ.get("AFIELD_CACHE") or user_cache_path("afield", appauthor=False))
    directory = root / f"afield-{section}"
    with suppress(OSError):  # the first write reports it
        directory.mkdir(parents=True, exist_ok=True, mode=0o700)  # descriptors reveal the content of private images
    return directory


def get_size_limit() -> int:
    """Return the size limit of each section in bytes."""
    try:
        return int(float(os.environ.get("AFIELD_CACHE_GB", DEFAULT_LIMIT_GB)) * 1e9)
    except (ValueError, OverflowError) as error:
        raise AfieldError(f"AFIELD_CACHE_GB must be a number: {error}") from error


def read_entry(section: Section, name: str) -> np.ndarray | None:
    """Return the memory-mapped bytes of an entry, or None if it is absent or fails its checksum."""
    path = get_cache_directory(section) / name
    try:
        mapped = np.memmap(path, mode="c")
    except OSError, ValueError:  # absent, or empty
        return None
    content, checksum = mapped[:-CHECKSUM_BYTES], mapped[-CHECKSUM_BYTES:]
    if _compute_crc(content.data) != checksum.tobytes():
        return None
    with suppress(OSError):
        path.touch()  # eviction is by modification time
    return content


def get_entry_identity(section: Section, name: str) -> tuple[int, int, int] | None:
    """Return numbers that change when an entry is replaced, or None if it is absent."""
    try:
        status = (get_cache_directory(section) / name).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size


def write_entry(section: Section, name: str, content: bytes) -> None:
    """Store an entry with a checksum, and evict the least recently used entries above the size limit."""
    directory = get_cache_directory(section)
    try:
        write_atomically(directory / name, content + _compute_crc(content))
        _evict_entries(directory)
    except OSError as error:
        warn_unwritable(directory.parent, error.strerror or str(error))


def delete_entry(section: Section, name: str) -> None:
    _delete_file(get_cache_directory(section) / name)


@contextmanager
def lock_entry(section: Section, name: str) -> Iterator[None]:
    """Keep other processes from computing the same entry at the same time, if the cache is writable."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(FileLock(get_cache_directory(section) / f".{name}.lock"))
        yield


def get_or_compute[T](key: object, compute: Callable[[], T]) -> T:
    """Return a JSON-serializable value about a backbone, calling `compute` on a cache miss."""
    name = f"{compute_cache_key(key)}.entry"
    if (content := read_entry("backbones", name)) is not None:
        return json.loads(content.tobytes())
    value = compute()
    write_entry("backbones", name, json.dumps(value).encode())
    return value


def measure_sizes() -> dict[Path, int]:
    """Return the size in bytes of each section's directory."""
    directories = map(get_cache_directory, get_args(Section))
    return {path: sum(file.stat().st_size for file in path.rglob("*") if file.is_file()) for path in directories}


def clear_cache() -> None:
    """Delete every entry, except files that another process holds open on Windows."""
    for section in get_args(Section):
        shutil.rmtree(get_cache_directory(section), ignore_errors=True)


@functools.cache
def warn_unwritable(directory: Path, reason: str) -> None:
    """Warn once for each `directory` and `reason`."""
    logger.warning("Continuing without the cache in %s: %s. AFIELD_CACHE sets another directory.", directory, reason)


def _compute_crc(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES)


def _evict_entries(directory: Path) -> None:
    statuses = {}
    for path in directory.glob("[!.]*"):
        with suppress(FileNotFoundError):  # another process evicted it
            statuses[path] = path.stat()
    remaining_bytes = get_size_limit()
    for rank, path in enumerate(sorted(statuses, key=lambda path: -statuses[path].st_mtime_ns)):
        remaining_bytes -= statuses[path].st_size
        if remaining_bytes < 0 and rank > 0:
            _delete_file(path)


def _delete_file(path: Path) -> None:
    with suppress(OSError):  # Windows cannot delete a mapped or open file; a later eviction retries
        path.unlink()
