"""File access in which a zip archive is a directory, so that `photos.zip/cat/1.jpg` is a path."""

import errno
import functools
import io
import os
import sys
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

from afield.common import limits
from afield.common.errors import AfieldError

type FileSignature = tuple[int, int, int]

_ENCRYPTED_FLAG, _UTF8_NAME_FLAG = 0x1, 0x800


@dataclass(frozen=True)
class _Archive:
    zip_file: zipfile.ZipFile
    members: dict[str, zipfile.ZipInfo]


def get_suffix(path: str) -> str:
    """Return the lower-case extension of `path`, without the dot."""
    return os.path.splitext(path)[1][1:].lower()


def is_file(path: str) -> bool:
    """Return whether `path` is a regular file or a member of a zip archive."""
    return os.path.isfile(path) or _find_member(path) is not None


def is_directory(path: str) -> bool:
    """Return whether `path` is a directory, a zip archive or a directory inside one."""
    if is_file(path):
        return get_suffix(path) == "zip" and os.path.isfile(path)
    return os.path.isdir(path) or bool(list_members(path))


def list_members(path: str) -> list[str]:
    """Return the files under `path`, an archive or a directory inside one, relative to it."""
    if (location := _locate_archive(path)) is None:
        return []
    archive, member_name = location
    prefix = f"{member_name}/" if member_name else ""
    return [name.removeprefix(prefix) for name in archive.members if name.startswith(prefix)]


def open_file(path: str) -> BinaryIO:
    """Open a file or an archive member for reading.

    Raises:
        OSError: The file is missing or unreadable, or the member is corrupt, encrypted or too large.
    """
    try:
        return open(path, "rb")
    except NotADirectoryError, FileNotFoundError:
        if (member := _find_member(path)) is None:
            raise
    zip_file, info = member
    if info.file_size > limits.MAX_IMAGE_BYTES:
        raise OSError(errno.EFBIG, f"{info.file_size:,} bytes exceeds the limit of {limits.MAX_IMAGE_BYTES:,}", path)
    if info.flag_bits & _ENCRYPTED_FLAG:
        raise OSError(errno.EACCES, "the archive is encrypted; extract it first", path)
    try:
        with zip_file.open(info) as stream:
            return io.BytesIO(stream.read(info.file_size))
    except Exception as error:  # each compression method has its own error type
        raise OSError(errno.EIO, f"it cannot be extracted from its archive: {error}", path) from error


def read_file(path: str) -> bytes:
    """Return the content of a file or an archive member."""
    with open_file(path) as stream:
        return stream.read()


def read_file_signature(path: str) -> FileSignature:
    """Return a file's size and two more numbers that change with its content: its times, or a member's CRC."""
    try:
        status = _read_status(path)
    except NotADirectoryError, FileNotFoundError:
        if (member := _find_member(path)) is None:
            raise
        return member[1].file_size, member[1].CRC, member[1].compress_size
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read_status(path: str) -> os.stat_result:
    if sys.platform != "win32":
        return os.stat(path)
    with open(path, "rb", buffering=0) as stream:  # there os.stat's st_ctime is the creation time, unlike os.fstat's
        return os.fstat(stream.fileno())


def _find_member(path: str) -> tuple[zipfile.ZipFile, zipfile.ZipInfo] | None:
    with suppress(AfieldError):  # an archive that has become unreadable has no members
        if (location := _locate_archive(path)) and (info := location[0].members.get(location[1])):
            return location[0].zip_file, info
    return None


def _locate_archive(path: str) -> tuple[_Archive, str] | None:
    """Return the archive that `path` names or passes through, and the rest of the path."""
    if ".zip" not in path.lower():
        return None
    components = os.path.normpath(path).split(os.sep)
    for end, component in enumerate(components, 1):
        if get_suffix(component) == "zip" and os.path.isfile(archive_path := os.sep.join(components[:end])):
            archive = _open_archive(os.path.abspath(archive_path), read_file_signature(archive_path))
            return archive, "/".join(components[end:])
    return None


@functools.lru_cache(maxsize=8)
def _open_archive(path: str, _signature: FileSignature) -> _Archive:
    """Parse an archive's directory once. The signature is in the cache key, so that a rewritten archive is reopened."""
    try:
        zip_file = zipfile.ZipFile(path)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise AfieldError(f"{path} is not a readable zip archive: {error}.") from error
    members = {_get_member_name(info): info for info in zip_file.infolist()}
    return _Archive(zip_file, {name: info for name, info in members.items() if not name.endswith("/")})


def _get_member_name(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if not info.flag_bits & _UTF8_NAME_FLAG:
        with suppress(UnicodeError):  # macOS writes UTF-8 names without setting the flag
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./").lstrip("/")
