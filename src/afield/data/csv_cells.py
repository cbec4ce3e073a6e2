"""Reversible escaping of CSV cells that a spreadsheet would evaluate as formulas."""

import re

# Leading apostrophes are escaped too, so that `unescape_formula` is an exact inverse.
_FORMULA_START = re.compile(r"'*[=+\-@\t\r]")


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it."""
    return f"'{cell}" if _FORMULA_START.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula`."""
    return cell[1:] if cell.startswith("'") and _FORMULA_START.match(cell) else cell
