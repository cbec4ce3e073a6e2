"""Large collections of tiny files, and an integrity check of their index."""

import os
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from afield.data.decoding import compute_digest


def write_tiny_images(directory: Path, file_count: int, distinct_count: int | None = None) -> None:
    """Write images, a thousand to a subdirectory. Those after the first `distinct_count` are copies."""
    generator, contents = np.random.default_rng(0), []
    for number in range(file_count):
        (path := directory / f"{number // 1000}" / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
        if number < (distinct_count or file_count):
            Image.fromarray(generator.integers(256, size=(4, 4, 3), dtype=np.uint8)).save(path)
            contents.append(path.read_bytes())
        else:
            path.write_bytes(contents[number % len(contents)])


def query_index(index_path: Path, statement: str) -> list[tuple]:
    with closing(sqlite3.connect(index_path)) as connection, connection:
        return connection.execute(statement).fetchall()


def count_wrong_rows(index_path: Path, directory: Path) -> tuple[int, int]:
    """Assert integrity, and return the number of indexed files and of those that have another file's content."""
    assert query_index(index_path, "PRAGMA integrity_check") == [("ok",)]
    rows = query_index(index_path, "SELECT path, digest FROM files LEFT JOIN vectors ON vector = id")
    return len(rows), sum(compute_digest(str(directory / os.fsdecode(name))) != digest for name, digest in rows)


def list_relative_paths(index, directory: Path) -> list[str]:
    return sorted(os.path.relpath(path, directory) for path in index.files())


@contextmanager
def mount_small_disk(directory: Path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=6m", "tmpfs", directory], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)
