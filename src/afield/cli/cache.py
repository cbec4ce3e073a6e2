"""`afield cache`."""

from afield.cli.options import Flag, Format
from afield.data.table_writer import write_rows


def cache(*, clear: Flag = False, format: Format = None) -> None:
    """Show or clear afield's cache.

    Args:
        clear: Delete it. Models, indexes and downloaded backbones are kept.
    """
    from afield.storage.cache import clear_cache, measure_sizes

    if clear:
        clear_cache()
    rows = [(str(directory), byte_count / 1e6) for directory, byte_count in measure_sizes().items()]
    write_rows(["folder", "megabytes"], rows, format)
