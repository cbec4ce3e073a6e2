"""Formatting of counts and lists in messages."""

from collections.abc import Sequence


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, in the plural unless `count` is 1."""
    suffix = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{suffix}"


def format_truncated_list(values: Sequence[object], max_count: int = 5) -> str:
    """Join the first `max_count` values, and append the number of omitted ones."""
    text = ", ".join(map(str, values[:max_count]))
    return text if len(values) <= max_count else f"{text} and {len(values) - max_count:,} more"
