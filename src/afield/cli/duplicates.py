"""`afield duplicates`."""

from pathlib import Path

from afield.cli.options import DEFAULT_RUNTIME, Format
from afield.cli.search import open_index
from afield.common.formatting import format_count
from afield.common.progress import logger
from afield.data.table_writer import write_rows

COLUMNS = "group", "path", "kind", "keep", "width", "height", "bytes"


def duplicates(index: Path, /, *, format: Format = None) -> None:
    """List groups of exact and near copies, and which file of each to keep. Nothing is deleted.

    Args:
        index: A file that `index` wrote.
    """
    with open_index(index, DEFAULT_RUNTIME) as opened:
        files = opened.find_duplicates()
    write_rows(COLUMNS, ([getattr(file, name) for name in COLUMNS] for file in files), format)
    logger.info("Found %s.", format_count(sum(file.keep for file in files), "group"))
