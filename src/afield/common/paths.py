"""Lexical path operations."""

import os


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(os.path.join(directory, ""))


def make_relative_path(path: str, directory: str) -> str:
    """Return `path` relative to `directory` with forward slashes, or unchanged if it is on another Windows drive."""
    try:
        return os.path.relpath(path, directory).replace(os.sep, "/")
    except ValueError:
        return path


def format_display_path(path: str) -> str:
    """Return `path` relative to the working directory if it is inside it."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def make_portable_path(path: str, directory: str | os.PathLike[str]) -> str:
    """Return an absolute `path` as "./" and its path from `directory`. Any other string is returned unchanged."""
    return f"./{make_relative_path(path, os.path.realpath(directory))}" if os.path.isabs(path) else path


def resolve_portable_path(path: str, directory: str | os.PathLike[str]) -> str:
    """Invert `make_portable_path`."""
    return os.path.normpath(os.path.join(os.path.realpath(directory), path[2:])) if path.startswith("./") else path
