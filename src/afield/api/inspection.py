"""`inspect`: how afield reads a source, before any model is involved."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched, chain

from afield.common.concurrency import parallel_map
from afield.common.errors import AfieldError, UnreadableImageError
from afield.common.progress import logger, suppress_info_messages, track_progress
from afield.config.reading import LabelledReadOptions, Layout
from afield.data.bands import COLOR_BAND_COUNT
from afield.data.decoding import validate_and_digest
from afield.data.files import is_directory
from afield.data.layouts import normalize_class_name
from afield.data.omissions import read_extent
from afield.data.records import ImageInput, Record
from afield.data.scanning import is_media_path
from afield.data.sources import ImageSource, UnlabelledImages, iterate_parts, list_images, read_labelled
from afield.data.tables import Table
from afield.data.tiff import ImageExtent

NO_LABEL = "(no label)"
# A task for each image would take a third as long as checking a thumbnail.
MIN_CHUNK_COUNT, MAX_CHUNK_SIZE = 128, 16


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect`.

    Attributes:
        layouts: A line about each source and split: where its labels come from, or why it has none.
        counts: The number of readable images, by domain and class.
        unreadable: The reason for each image that cannot be read.
        duplicates: Groups of images with identical content.
        extra_pages: The number of pages after the first, which are not read, by file.
        extra_bands: The number of bands after the third, which are not read, by file.
    """

    layouts: list[str]
    counts: dict[tuple[str, str], int]
    unreadable: dict[str, str]
    duplicates: list[list[str]]
    extra_pages: dict[str, int]
    extra_bands: dict[str, int]


def inspect(
    images: ImageSource,
    layout: Layout = "auto",
    *,
    path_column: str | None = None,
    label_column: str | None = None,
    exclude: Sequence[str] = (),
) -> Inspection:
    """Decode every image, and report the layout, the classes, unreadable files and duplicates.

    Args:
        images: Any source of images, with or without labels.
        layout: Which directory level holds the classes.
        path_column: The column of a table that holds the image paths or ids.
        label_column: The column of a table that holds the labels.
        exclude: Globs of files and directories to skip.

    Raises:
        AfieldError: A source does not exist, has no images or is a malformed list.
    """
    options = LabelledReadOptions(layout=layout, path_column=path_column, label_column=label_column, exclude=exclude)
    layouts: list[str] = []
    records: list[Record] = []
    with suppress_info_messages(), _suppress_repeated_messages():
        for part in iterate_parts(images):
            part_records, part_layouts = _read_records(part, options)
            records += part_records
            layouts += part_layouts

    items = UnlabelledImages([record.image for record in records])
    spellings: dict[str, str] = {}
    counts: Counter[tuple[str, str]] = Counter()
    unreadable, names_by_digest, extra_pages, extra_bands = {}, defaultdict(list), {}, {}
    chunks = batched(items.items, min(1 + len(items) // MIN_CHUNK_COUNT, MAX_CHUNK_SIZE), strict=False)
    chunk_results = parallel_map(lambda chunk: list(map(_check_image, chunk)), chunks)
    results = track_progress(chain.from_iterable(chunk_results), len(items), "Reading")
    for index, (record, result) in enumerate(zip(records, results, strict=True)):
        name = items.get_name(index)
        if isinstance(result, str):
            unreadable[name] = result
            continue
        digest, extent = result
        counts[record.domain, spellings.setdefault(normalize_class_name(record.label), record.label)] += 1
        names_by_digest[digest].append(name)
        if extent.page_count > 1:
            extra_pages[name] = extent.page_count - 1
        if extent.band_count > COLOR_BAND_COUNT:
            extra_bands[name] = extent.band_count - COLOR_BAND_COUNT
    duplicates = [names for names in names_by_digest.values() if len(names) > 1]
    return Inspection(layouts, dict(counts), unreadable, duplicates, extra_pages, extra_bands)


def _read_records(part: ImageInput | Table, options: LabelledReadOptions) -> tuple[list[Record], list[str]]:
    """Return every image of `part`, with its label if it has one, and the lines that describe its layout."""
    items, name = list_images(part, options), part.name if isinstance(part, Table) else part
    if not isinstance(name, str) or (is_media_path(name) and not is_directory(name)):
        return [Record(item, NO_LABEL, "files") for item in items], []
    try:
        labelled = read_labelled(part, options=options)
    except AfieldError as error:
        description = f"{name}: usable without labels. As labelled images: {error}"
        return [Record(item, NO_LABEL, name) for item in items], [description]
    records = list(map(Record, labelled.images.items, labelled.labels, labelled.domains))
    labelled_paths = {item for item in labelled.images.items if isinstance(item, str)}
    records += [Record(item, NO_LABEL, name) for item in items if isinstance(item, str) and item not in labelled_paths]
    return records, labelled.layouts


def _check_image(item: ImageInput) -> tuple[bytes, ImageExtent] | str:
    """Return an image's digest and extent, or the reason why it cannot be read."""
    try:
        return validate_and_digest(item), read_extent(item)
    except UnreadableImageError as error:
        return str(error)


@contextmanager
def _suppress_repeated_messages() -> Iterator[None]:
    """Each source is read twice, with and without labels, and should warn once."""
    message_counts: Counter[str] = Counter()

    def is_new(record: logging.LogRecord) -> bool:
        message_counts[record.getMessage()] += 1
        return message_counts[record.getMessage()] == 1

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)
