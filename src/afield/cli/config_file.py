"""Options from a TOML file."""

import tomllib
from collections.abc import Collection
from pathlib import Path

from afield.common.errors import AfieldError, wrap_parse_errors


def read_config_file(path: Path, command_name: str, command_names: Collection[str]) -> dict[str, object]:
    """Return the top-level keys, overridden by the table named `command_name`. Other commands' tables are skipped."""
    with wrap_parse_errors(path, "a UTF-8 TOML file", ValueError):
        document = tomllib.loads(path.read_text("utf-8-sig"))
    tables = {name: value for name, value in document.items() if isinstance(value, dict)}
    if unknown_names := [name for name in tables if name not in command_names]:
        raise AfieldError(f"{path}: the table [{unknown_names[0]}] is not named after a command.")
    options = {name: value for name, value in document.items() if name not in tables} | tables.get(command_name, {})
    if nested_names := [name for name, value in options.items() if isinstance(value, dict)]:
        raise AfieldError(f"{path}: the table [{command_name}.{nested_names[0]}] is not an option.")
    return options
