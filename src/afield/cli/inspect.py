"""`afield inspect`."""

from dataclasses import asdict

import afield
from afield.cli.options import Format, ImagePaths
from afield.cli.read_options import DEFAULT_LABELLED_READING, LabelledReading
from afield.common.formatting import format_count
from afield.common.progress import logger
from afield.data.table_writer import write_rows


def inspect(*images: ImagePaths, reading: LabelledReading = DEFAULT_LABELLED_READING, format: Format = None) -> None:
    """Show how afield reads images: the layout, the classes, unreadable files and duplicates."""
    result = afield.inspect(images, **asdict(reading))
    for line in result.layouts:
        logger.info("%s", line)
    domains = sorted({domain for domain, _ in result.counts})
    classes = sorted({name for _, name in result.counts})
    rows = ([name, *(result.counts.get((domain, name), 0) for domain in domains)] for name in classes)
    write_rows(["class", *domains], rows, format)
    for path, reason in result.unreadable.items():
        logger.warning("Unreadable: %s: %s", path, reason)
    for path, page_count in result.extra_pages.items():
        logger.warning("Only the first page is read: %s has %d more", path, page_count)
    for path, band_count in result.extra_bands.items():
        logger.warning("Only bands 1, 2 and 3 are read: %s has %d more", path, band_count)
    for paths in result.duplicates:
        logger.warning("Duplicates: %s", ", ".join(paths))
    logger.info(
        "%s, %d unreadable, %s of duplicates.",
        format_count(sum(result.counts.values()), "readable image"),
        len(result.unreadable),
        format_count(len(result.duplicates), "set"),
    )
