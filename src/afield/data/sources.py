"""The entry points for reading images: files, directories, archives, tables and Python objects."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np

from afield.common import limits
from afield.common.errors import AfieldError
from afield.common.formatting import format_count
from afield.common.progress import logger
from afield.config.reading import LabelledReadOptions, Layout, ReadOptions
from afield.data.files import is_directory, is_file
from afield.data.labelled_directories import read_labelled_directory
from afield.data.layouts import is_generic_name, normalize_class_name
from afield.data.list_files import is_list_file, read_labelled_table, read_table_images
from afield.data.one_class_checks import ONE_CLASS_ADVICE
from afield.data.python_inputs import convert_image, convert_table
from afield.data.records import ImageInput, MissingColumnError, NoLabelsError, Record, RecordSet, Split, SplitReaders
from afield.data.scanning import DirectoryScan, is_excluded, scan_directory
from afield.data.table_labels import are_integers, unwrap_scalar
from afield.data.tables import Table, is_missing

type ImageSource = Any  # an image, a path, a DataFrame, a dataset, or any iterable of these
type SplitChoice = Literal["all", "train", "test"]

UNKNOWN = "unknown"
_DEFAULT_OPTIONS = LabelledReadOptions()
_COLUMN_OPTIONS = "path_column", "label_column"
_OPTIONAL_SPLITS: dict[SplitChoice, list[Split]] = {
    "train": ["val"],
    "test": ["test", "val"],
    "all": ["train", "val", "test"],
}


@dataclass(frozen=True)
class UnlabelledImages:
    """Images without labels. Targets have this type, so that their directory names cannot reach training."""

    items: list[ImageInput]

    def __len__(self) -> int:
        return len(self.items)

    def get_name(self, index: int) -> str:
        """Return an image's path, or a placeholder for an image in memory."""
        item = self.items[index]
        return item if isinstance(item, str) else f"<image {index}>"

    def select(self, indices: Iterable[int]) -> UnlabelledImages:
        """Return the images at `indices`."""
        return UnlabelledImages([self.items[index] for index in indices])


@dataclass(frozen=True)
class LabelledImages:
    """Images with a class name and a domain each."""

    images: UnlabelledImages
    labels: list[str]
    domains: list[str]
    layouts: list[str] = field(default_factory=list)  # a line for the user about each source
    has_integer_labels: bool = False  # whether Python gave every label as an integer, which `int(label)` restores
    validation: LabelledImages | None = None  # the val split, where the train split was asked for

    @property
    def classes(self) -> list[str]:
        """The distinct labels, sorted."""
        return sorted(set(self.labels))

    @property
    def label_indices(self) -> np.ndarray:
        """The index in `classes` of each image's label."""
        index_by_class = {name: index for index, name in enumerate(self.classes)}
        return np.array([index_by_class[label] for label in self.labels])

    def select(self, indices: Sequence[int] | np.ndarray) -> LabelledImages:
        """Return the images at `indices`."""
        labels, domains = [self.labels[index] for index in indices], [self.domains[index] for index in indices]
        return replace(self, images=self.images.select(indices), labels=labels, domains=domains)


def read_images(source: ImageSource, options: ReadOptions = _DEFAULT_OPTIONS) -> UnlabelledImages:
    """List the images of `source`, from all its splits.

    Raises:
        AfieldError: A path does not exist, a list is malformed, or there are no images or too many.
    """
    parts = enumerate(iterate_parts(source))
    items = [item for index, part in parts for item in _read_part(list_images, part, options, is_first=index == 0)]
    if not items:
        raise AfieldError("No images were given.")
    limits.check_limit(len(items), limits.MAX_FILES, "Images")
    return UnlabelledImages(items)


def read_labelled(
    source: ImageSource,
    labels: Iterable[object] | None = None,
    options: LabelledReadOptions = _DEFAULT_OPTIONS,
    *,
    split: SplitChoice = "all",
) -> LabelledImages:
    """List labelled images, and log the layout of each source.

    Args:
        source: Directories, archives, tables or datasets that have labels; with `labels`, any images.
        labels: A label for each image of `source`, in order.
        options: How to read `source`.
        split: What to take from a source that has splits. "train" also puts its val split in `validation`.
            "test" takes its test split, else its val split. With either, a flat directory is one class.

    Raises:
        AfieldError: The labels are missing or ambiguous, or `read_images` would raise.
    """
    if isinstance(source, LabelledImages):
        return source
    if options.layout not in get_args(Layout):
        raise AfieldError(f"layout must be one of {', '.join(get_args(Layout))}, not {options.layout!r}.")
    if labels is not None:
        return _merge_record_sets([_pair_labels(source, labels, options)], [], [])
    if not (parts := list(iterate_parts(source))):
        raise AfieldError("No labelled images were given.")
    selected: list[RecordSet] = []
    validation: list[RecordSet] = []
    layouts = []
    for index, part in enumerate(parts):
        readers = _read_part(_open_labelled_part, part, options, is_first=index == 0)
        name = part.name if isinstance(part, Table) else str(part)
        for split_name, record_set in _select_splits(name, readers, split).items():
            if record_set.is_flat_directory and options.layout != "one-class":
                _validate_one_class(name, record_set.records[0].label, split, len(parts))
            (validation if split == "train" and split_name == "val" else selected).append(record_set)
            layouts.append(_describe_layout(name, split_name, record_set))
            logger.info("%s", layouts[-1])
    return _merge_record_sets(selected, validation, layouts)


def flatten_source(source: ImageSource) -> Iterator[ImageInput]:
    """Yield the existing paths and the images in memory that `source` consists of."""
    for part in iterate_parts(source):
        yield from read_table_images(part, _DEFAULT_OPTIONS) if isinstance(part, Table) else [part]


def iterate_parts(source: ImageSource) -> Iterator[ImageInput | Table]:
    """Like `flatten_source`, but yield a DataFrame or a dataset whole, as a table."""
    if isinstance(source, UnlabelledImages | LabelledImages):
        yield from source.items if isinstance(source, UnlabelledImages) else source.images.items
    elif isinstance(source, Table):
        yield source
    elif (image := convert_image(source)) is not None:
        if isinstance(image, str) and not (os.path.exists(image) or is_file(image) or is_directory(image)):
            raise AfieldError(f"There is no file or directory {image}.")
        yield image
    elif table := convert_table(source):
        if not table.rows:
            raise AfieldError(f"There are no images in {table.name}.")
        yield table
    elif not isinstance(source, Iterable) or getattr(source, "shape", None) == ():
        raise AfieldError(f"Expected paths, images, arrays, a DataFrame or a dataset, but got {type(source).__name__}.")
    elif isinstance(source, Sequence):
        for part in source:
            yield from iterate_parts(part)
    else:
        yield from iterate_parts(list(source))  # its first element tells whether it is a table


def list_images(part: ImageInput | Table, options: ReadOptions) -> list[ImageInput]:
    """Return the images of one result of `iterate_parts`, without those that `options` exclude."""
    if not isinstance(part, str | Table):
        return [part]
    if isinstance(part, Table) or is_list_file(part):
        return read_table_images(part, options)
    if is_directory(part):
        return [os.path.join(part, file) for file in _scan_images(part, options).images]
    return [] if is_excluded(os.path.basename(part), options.exclude, os.path.dirname(part)) else [part]


def _scan_images(directory: str, options: ReadOptions) -> DirectoryScan:
    if not (scan := scan_directory(directory, options.exclude)).images:
        tables = [file for file in scan.metadata_files if file.endswith(".parquet")]
        advice = f" If {tables[0]} holds them, pass that file." if tables else ""
        scope = " that --exclude leaves" if options.exclude else ""
        raise AfieldError(f"There are no images in {directory}{scope}.{advice}")
    return scan


def _read_part[P, O: ReadOptions, R](read: Callable[[P, O], R], part: P, options: O, is_first: bool) -> R:
    """Read one part. After the first it may have the standard column names, as the lists that afield writes do."""
    try:
        return read(part, options)
    except MissingColumnError:
        overrides: dict[str, Any] = {name: None for name in _COLUMN_OPTIONS if getattr(options, name, None)}
        if is_first or not overrides:
            raise
        return read(part, replace(options, **overrides))


def _open_labelled_part(part: ImageInput | Table, options: LabelledReadOptions) -> SplitReaders:
    if isinstance(part, str) and is_directory(part):
        return read_labelled_directory(part, _scan_images(part, options), options)
    if isinstance(part, Table) or (isinstance(part, str) and is_list_file(part)):
        return read_labelled_table(part, options)
    raise AfieldError("A single image has no label. Give class directories or a list; from Python, also `labels=`.")


def _select_splits(name: str, readers: SplitReaders, choice: SplitChoice) -> dict[Split | None, RecordSet]:
    if None in readers:
        return {None: readers[None]()}
    selected: dict[Split | None, RecordSet] = {}
    if choice == "train":
        if "train" not in readers:
            raise AfieldError(f"{name} has val and test splits but no train split. Pass the part to train on.")
        selected["train"] = readers["train"]()
    errors = []
    for split in _OPTIONAL_SPLITS[choice]:
        if split in readers and not (choice == "test" and selected):
            try:
                selected[split] = readers[split]()
            except NoLabelsError as error:  # competitions withhold the labels of a split
                errors.append(error)
    if not selected:
        raise errors[0]
    return selected


def _validate_one_class(name: str, label: str, split: SplitChoice, part_count: int) -> None:
    """Refuse a flat directory that is more likely to be unlabelled images than a class."""
    if split == "all" or (is_generic_name(label) and (split == "test" or part_count > 1)):
        advice = " Unlabelled images to adapt to go after --target." if split == "train" else ""
        raise NoLabelsError(
            f"{name} has images outside any class directory, and no table of labels.{advice} {ONE_CLASS_ADVICE}"
        )


def _describe_layout(name: str, split: Split | None, record_set: RecordSet) -> str:
    class_count = len({normalize_class_name(label) for label in {record.label for record in record_set.records}})
    counts = f"{format_count(len(record_set.records), 'image')} in {format_count(class_count, 'class')}"
    return f"{name}{f', {split} split' if split else ''}: {record_set.layout}, {counts}"


def _pair_labels(source: ImageSource, labels: Iterable[object], options: ReadOptions) -> RecordSet:
    if isinstance(labels, str | os.PathLike) or not isinstance(labels, Iterable):
        raise AfieldError("`labels` holds a name for each image. Give sources as a list, and a target as target=.")
    images, values = read_images(source, options), [unwrap_scalar(label) for label in labels]
    if len(values) != len(images):
        raise AfieldError(f"There are {format_count(len(images), 'image')} but {format_count(len(values), 'label')}.")
    if any(isinstance(value, list) or getattr(value, "ndim", 0) for value in values):
        raise AfieldError("`labels` holds a sequence for an image. Give each image one name or class index.")
    pairs = zip(images.items, values, strict=True)
    records = [Record(image, str(value), "") for image, value in pairs if not is_missing(value) and str(value).strip()]
    if not records:
        raise NoLabelsError("Every entry of `labels` is empty.")
    if len(records) < len(values):
        logger.warning("Skipped %s with no label.", format_count(len(values) - len(records), "image"))
    return RecordSet(records, "", has_integer_labels=are_integers(values))


def _merge_record_sets(
    record_sets: Sequence[RecordSet], validation_sets: Sequence[RecordSet], layouts: list[str]
) -> LabelledImages:
    """Concatenate sources, giving each class one spelling. The training images' spelling takes precedence."""
    spellings: dict[str, str] = {}

    def merge(sets: Sequence[RecordSet]) -> LabelledImages:
        records = [record for record_set in sets for record in record_set.records]
        limits.check_limit(len(records), limits.MAX_FILES, "Images")
        names = {
            label: spellings.setdefault(normalize_class_name(label), unicodedata.normalize("NFC", label).strip())
            for label in sorted({record.label for record in records})
        }
        return LabelledImages(
            UnlabelledImages([record.image for record in records]),
            [names[record.label] for record in records],
            [record.domain for record in records],
            layouts,
            has_integer_labels=all(record_set.has_integer_labels for record_set in sets),
        )

    merged = merge(record_sets)
    return replace(merged, validation=merge(validation_sets)) if validation_sets else merged
