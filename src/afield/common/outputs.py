"""Atomic writes, and checks that an output path holds nothing of the user's."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from afield.common.errors import AfieldError
from afield.common.hashing import compute_checksum

type PathLike = str | os.PathLike[str]

PARTIAL_PREFIX = ".afield-partial-"
DIRECTORY_MARKER = ".afield"
HEADER_BYTES = 512


@contextmanager
def replace_atomically(path: Path, is_durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds. `is_durable` also covers a power failure."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}{path.suffix}")
    try:
        yield temporary_path
        if is_durable:
            with open(temporary_path, "rb+") as file:
                os.fsync(file.fileno())
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def create_overwrite_error(path: PathLike, description: str) -> AfieldError:
    return AfieldError(
        f"{os.fspath(path)} exists and is not {description}, so it was not overwritten. Choose another output path."
    )


def validate_output_file(path: PathLike, description: str, is_replaceable: Callable[[Path], bool]) -> Path:
    """Return `path` if it is absent, empty, or accepted by `is_replaceable`."""
    path = Path(path)
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or is_replaceable(path))):
        raise create_overwrite_error(path, description)
    return path


def validate_unmodified(path: PathLike) -> Path:
    """Return `path` if it is absent, empty, or exactly what `write_editable_file` wrote there."""

    def is_unmodified(file: Path) -> bool:
        return compute_checksum(file.read_bytes()) in _read_checksums(file)

    return validate_output_file(path, "an unmodified file that afield wrote", is_unmodified)


def write_editable_file(path: PathLike, content: bytes) -> None:
    """Write a file that users may edit. A hidden file records its checksum, so that edits are never overwritten."""
    path = validate_unmodified(path)
    # The current content stays listed, so that an interruption between the two writes leaves a replaceable file.
    versions = [path.read_bytes(), content] if path.exists() else [content]
    write_atomically(_get_checksum_path(path), " ".join(map(compute_checksum, versions)).encode())
    write_atomically(path, content)


def prepare_output_directory(path: PathLike, description: str) -> Path:
    """Create and mark a directory for one kind of result. An existing one must be empty or have the same marker."""
    path = Path(path)
    marker = path / DIRECTORY_MARKER
    if not (marker.is_file() and marker.read_text() == description):
        if path.exists() and (path.is_file() or list_visible_names(path)):
            raise create_overwrite_error(path, description)
        write_atomically(marker, description.encode())
    return path


def list_visible_names(directory: Path) -> list[str]:
    return [name for name in os.listdir(directory) if not name.startswith(".")]


def read_file_header(path: Path) -> bytes:
    """Return the first `HEADER_BYTES`, which contain the marker in a file that afield wrote."""
    with open(path, "rb") as file:
        return file.read(HEADER_BYTES)


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.checksum")


def _read_checksums(path: Path) -> list[str]:
    checksum_path = _get_checksum_path(path)
    return checksum_path.read_text().split() if checksum_path.is_file() else []
