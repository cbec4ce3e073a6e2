"""The errors that users can act on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MALFORMED_DATA_ERRORS = KeyError, TypeError, ValueError, AttributeError  # raised by JSON with the wrong schema


class AfieldError(Exception):
    """Invalid input or state. The message names the cause and, where there is one, the remedy."""


class UnreadableImageError(AfieldError):
    """One image cannot be decoded. Callers skip it, unless `strict` is set."""


@contextmanager
def wrap_parse_errors(path: Path, expected_format: str, *error_types: type[Exception]) -> Iterator[None]:
    """Convert `error_types` to an `AfieldError` that names `path` and `expected_format`."""
    try:
        yield
    except error_types as error:
        raise AfieldError(f"{path} is corrupt, or is not {expected_format}: {error}") from error
