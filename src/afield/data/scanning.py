"""Finding the image files in a directory tree or a zip archive."""

import functools
import glob
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from afield.common import limits
from afield.common.formatting import format_count, format_truncated_list
from afield.common.progress import logger
from afield.data.files import get_suffix, list_members

IMAGE_SUFFIXES = frozenset(
    "apng avif bmp dib gif heic heif hif j2k jfif jp2 jpe jpeg jpf jpg jpx mpo "  # noqa: SIM905
    "pbm pgm png pnm ppm psd qoi tga tif tiff webp".split()
)
# Formats that hold images but that afield cannot read. They are reported, unlike other files.
UNSUPPORTED_MEDIA_SUFFIXES = frozenset(
    "3fr 3gp ai arw avi cr2 cr3 crw czi dcm djvu dng eps erf exr fits flv iiq jxl lif m2ts m4v mkv mov "  # noqa: SIM905
    "mp4 mpeg mpg mts nd2 nef nii nrw orf pdf pef raf raw rw2 sr2 srw svg svs webm wmv x3f xcf".split()
)
SPREADSHEET_SUFFIXES = frozenset({"xlsx", "xlsm", "xlsb", "xls", "ods"})
TABLE_SUFFIXES = SPREADSHEET_SUFFIXES | {"csv", "tsv", "txt", "json", "jsonl", "ndjson", "parquet"}
METADATA_SUFFIXES = TABLE_SUFFIXES | {"xml", "yaml", "yml", "names", "labels"}
# Trash, snapshot and thumbnail directories of operating systems and NAS devices, in lower case. Hidden ones, such as
# .Trash-1000, need no entry. `trash` and `recycled` are absent on purpose: they are classes in waste sorting.
SYSTEM_DIRECTORIES = frozenset(
    {"__macosx", "__pycache__", "lost+found", "network trash folder", "temporary items"}
    | {"$recycle.bin", "recycler", "system volume information", "found.000"}
    | {"#recycle", "#snapshot", "~snapshot", "@eadir", "@sharebin", "@tmp"}
    | {"@recycle", "@recently-snapshot", "@__thumb", "@transcode"}
)


@dataclass
class DirectoryScan:
    """The content of a directory tree. Paths are relative to it, with forward slashes."""

    images: list[str] = field(default_factory=list)  # sorted
    metadata_files: list[str] = field(default_factory=list)  # tables and annotations, sorted
    unsupported_files: list[str] = field(default_factory=list)
    inaccessible_paths: list[str] = field(default_factory=list)  # directories and links that could not be opened
    empty_directories: list[str] = field(default_factory=list)
    mount_points: list[str] = field(default_factory=list)


def scan_directory(root: str, exclude: Sequence[str] = ()) -> DirectoryScan:
    """List a directory or a zip archive, and warn about media files and directories that cannot be read."""
    scan = list_directory(root, exclude)
    if scan.unsupported_files:
        paths = [os.path.join(root, name) for name in sorted(scan.unsupported_files)]
        logger.warning(
            "Skipped %s in formats that afield cannot read (PDF, RAW, video): %s",
            format_count(len(paths), "file"),
            format_truncated_list(paths),
        )
    if scan.inaccessible_paths:
        logger.warning("Could not open, under %s: %s", root, format_truncated_list(scan.inaccessible_paths))
    return scan


def list_directory(root: str, exclude: Sequence[str] = (), max_depth: int | None = None) -> DirectoryScan:
    """List a directory or a zip archive without warnings, to at most `max_depth` levels of subdirectories."""
    scan = DirectoryScan()
    if os.path.isdir(root):
        files = _walk_directory(root, "", (), _compile_globs(exclude), max_depth, scan)
    else:
        members = (name for name in list_members(root) if not any(map(_is_ignored, name.split("/"))))
        files = (name for name in members if not is_excluded(name, exclude, root))
    for file in files:
        if (suffix := get_suffix(file)) in IMAGE_SUFFIXES:
            scan.images.append(file)
            limits.check_limit(len(scan.images), limits.MAX_FILES, f"Images under {root}")
        elif suffix in METADATA_SUFFIXES:
            scan.metadata_files.append(file)
        elif suffix in UNSUPPORTED_MEDIA_SUFFIXES:
            scan.unsupported_files.append(file)
    scan.images.sort()
    scan.metadata_files.sort()
    return scan


def is_media_path(path: str) -> bool:
    """Return whether `path` has the extension of an image or of an unsupported media file."""
    return (suffix := get_suffix(path)) in IMAGE_SUFFIXES or suffix in UNSUPPORTED_MEDIA_SUFFIXES


def is_excluded(relative_path: str, exclude: Sequence[str], root: str = "") -> bool:
    """Return whether a glob matches `relative_path` or one of its directories below `root`."""
    if (pattern := _compile_globs(exclude)) is None:
        return False
    components = relative_path.replace(os.sep, "/").split("/")
    paths = (os.path.join(root, "/".join(components[:end])) for end in range(1, len(components) + 1))
    return any(_matches_glob(pattern, path) for path in paths)


def _matches_glob(pattern: re.Pattern[str], path: str) -> bool:
    return bool(pattern.match(unicodedata.normalize("NFC", os.path.abspath(path).replace(os.sep, "/"))))


def _compile_globs(exclude: Sequence[str]) -> re.Pattern[str] | None:
    globs = [exclude] if isinstance(exclude, str | os.PathLike) else exclude
    return _compile_glob_tuple(tuple(map(os.fspath, globs))) if globs else None


@functools.cache
def _compile_glob_tuple(globs: tuple[str, ...]) -> re.Pattern[str]:
    """Compile globs that match the end of an absolute path, and so do not depend on the working directory."""
    expressions = []
    for text in globs:
        text = unicodedata.normalize("NFC", os.path.normpath(text).replace(os.sep, "/"))
        text = re.sub(r"^(\.\./|\*\*/|/)+", "", text).removesuffix("/**")
        expressions.append("(?s:.*/)?" + glob.translate(text, recursive=True, include_hidden=True, seps="/"))
    return re.compile("|".join(expressions))


def _is_ignored(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in SYSTEM_DIRECTORIES  # ~$ marks Excel's lock files


def _walk_directory(
    directory: str,
    prefix: str,
    ancestors: tuple[tuple[int, int], ...],
    excluded: re.Pattern[str] | None,
    max_depth: int | None,
    scan: DirectoryScan,
) -> Iterator[str]:
    """Yield the files under `directory`, and record its special subdirectories in `scan`."""
    status = os.stat(directory)
    if (identity := (status.st_dev, status.st_ino)) in ancestors:  # a symbolic link to an ancestor
        return
    with os.scandir(directory) as listing:
        entries = list(listing)
    if ancestors and not entries:
        scan.empty_directories.append(prefix[:-1])
    if ancestors and status.st_dev != ancestors[-1][0]:
        scan.mount_points.append(prefix[:-1])
    for entry in entries:
        if _is_ignored(entry.name) or (excluded and _matches_glob(excluded, entry.path)):
            continue
        try:
            if entry.is_file():
                yield prefix + entry.name
            elif entry.is_dir():
                if max_depth is None or len(ancestors) < max_depth:
                    lineage = (*ancestors, identity)
                    yield from _walk_directory(entry.path, f"{prefix}{entry.name}/", lineage, excluded, max_depth, scan)
            elif entry.is_symlink():
                scan.inaccessible_paths.append(prefix + entry.name)
        except OSError:
            scan.inaccessible_paths.append(prefix + entry.name)
