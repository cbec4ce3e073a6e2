"""The input limits that docs/limits.md states."""

from afield.common.errors import AfieldError

MAX_PIXELS = 300_000_000
MAX_IMAGE_BYTES = 2**31
MAX_FILES = 20_000_000
MAX_CLASSES = 20_000
MAX_LIST_BYTES = 2**31
MAX_HITS = 100_000
MAX_IMAGE_SIDE = 4096
MAX_UPLOAD_BYTES = 64 * 2**20


def check_limit(value: int, limit: int, description: str) -> None:
    if value > limit:
        raise AfieldError(f"{description}: {value:,} exceeds the limit of {limit:,}.")
