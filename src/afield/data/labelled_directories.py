"""Reading of a directory of labelled images: its splits, and its labels from subdirectories or annotations."""

import functools
import os
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from afield.common.errors import AfieldError
from afield.common.formatting import format_count, format_truncated_list
from afield.common.progress import logger
from afield.config.reading import LabelledReadOptions, Layout
from afield.data.annotations import Annotations, read_annotations
from afield.data.layouts import (
    DirectoryLabels,
    detect_layout,
    find_mask_directories,
    find_unclassified_files,
)
from afield.data.one_class_checks import (
    ONE_CLASS_ADVICE,
    validate_file_names,
    validate_flat_directory,
    validate_lone_class,
)
from afield.data.records import MissingColumnError, NoLabelsError, Record, RecordSet, Split, SplitReaders
from afield.data.scanning import DirectoryScan
from afield.data.splits import SplitPath, describe_split, detect_split_directories
from afield.data.table_labels import create_multi_label_error


class _File(NamedTuple):
    path: str  # relative to the root
    directories: list[str]  # without the split's


type _Groups = dict[Split | None, list[_File]]


def read_labelled_directory(root: str, scan: DirectoryScan, options: LabelledReadOptions) -> SplitReaders:
    """Return a reader for each split of the scanned directory `root`."""
    masks = tuple(find_mask_directories(scan.images))
    if mask_count := sum(image.startswith(masks) for image in scan.images):
        names = format_truncated_list(sorted(masks), 3)
        logger.warning("%s: skipped %s of segmentation masks, in %s.", root, format_count(mask_count, "file"), names)
        scan = replace(scan, images=[image for image in scan.images if not image.startswith(masks)])
    reads_annotations = options.layout == "auto" or options.label_column
    annotations = read_annotations(root, scan, options) if reads_annotations else Annotations()
    if options.label_column and not annotations.labels:
        missing = MissingColumnError(f"{root} has no table of its images with the column {options.label_column!r}.")
        raise next(iter(annotations.errors), missing)
    groups = _group_by_split(scan.images, options.layout)
    if annotations.labels and (options.label_column or _should_use_annotations(root, groups, annotations)):
        if errors := [error for error in annotations.errors if not isinstance(error, NoLabelsError)]:
            raise errors[0]
        if annotations.unmatched_names and not options.exclude:
            names = format_truncated_list(annotations.unmatched_names, 3)
            logger.warning("%s: its labels name images that it does not have: %s.", root, names)
        groups = _apply_annotated_splits(groups, annotations)
        read_split = functools.partial(_read_annotated_files, root, annotations)
    else:
        read_split = functools.partial(_read_class_directories, root, scan, annotations, bool(masks), options.layout)
    if len(groups) > 1 and (outside := groups.pop(None, None)):
        names = format_truncated_list([file.path for file in outside], 3)
        logger.warning("%s: skipped %s outside its splits: %s.", root, format_count(len(outside), "image"), names)
    return {split: functools.partial(read_split, split, files) for split, files in groups.items()}


def _group_by_split(images: list[str], layout: Layout) -> _Groups:
    directories = [image.split("/")[:-1] for image in images]
    split_paths = detect_split_directories(directories)
    # With --layout class and no level below them, `train` and `test` are the classes.
    if not split_paths or (layout == "class" and not any(path.directories for path in split_paths if path.split)):
        split_paths = [SplitPath(None, path) for path in directories]
    groups: _Groups = defaultdict(list)
    for image, (split, path) in zip(images, split_paths, strict=True):
        groups[split].append(_File(image, path))
    return groups


def _apply_annotated_splits(groups: _Groups, annotations: Annotations) -> _Groups:
    """Regroup by the splits that tables give, such as `train.csv` and `val.csv` over one directory of images."""
    if len(set(annotations.splits.values())) < 2:
        return groups
    regrouped: _Groups = defaultdict(list)
    for split, files in groups.items():
        for file in files:
            regrouped[annotations.splits.get(file.path, split)].append(file)
    return regrouped


def _should_use_annotations(root: str, groups: _Groups, annotations: Annotations) -> bool:
    """Choose between annotations and class directories, refusing where both are plausible and they disagree."""
    if annotations.is_conventional:
        return True
    files = max(groups.values(), key=lambda files: sum(file.path in annotations.labels for file in files))
    try:
        directory_labels = _label_by_directory(root, files, "auto").labels
    except AfieldError:
        return True
    if len(set(directory_labels)) < 2:
        return True
    label_sets = defaultdict(list)
    for file, directory in zip(files, directory_labels, strict=True):
        if file.path in annotations.labels:
            label_sets[directory].append(annotations.labels[file.path])
    mixed = [directory for directory, sets in label_sets.items() if not set.intersection(*sets)]
    if not mixed or 2 * sum(map(len, label_sets.values())) < len(files):
        return False
    raise AfieldError(
        f"{root} can be read in two ways: {_describe_origins(annotations, files)} and the directory names disagree, "
        f"as in {mixed[0]}. If the directories are the classes, pass --layout class. Otherwise pass the table itself, "
        "or each directory as a source of its own."
    )


def _describe_origins(annotations: Annotations, files: list[_File]) -> str:
    """Name the annotations that label `files` or, if none does, all of them."""
    paths = {file.path for file in files}
    origins = [origin for origin, images in annotations.origins.items() if not images.isdisjoint(paths)]
    return format_truncated_list(origins or list(annotations.origins), 3)


def _read_annotated_files(root: str, annotations: Annotations, split: Split | None, files: list[_File]) -> RecordSet:
    origins, records, unlabelled = _describe_origins(annotations, files), [], []
    for file in files:
        path, labels = os.path.join(root, file.path), sorted(annotations.labels.get(file.path, ()))
        if len(labels) > 1:
            raise create_multi_label_error(f"In {origins}, {path}", labels)
        if labels:
            records.append(Record(path, labels[0], annotations.domains.get(file.path, root)))
        else:
            unlabelled.append(file.path)
    if not records:
        raise NoLabelsError(f"{describe_split(root, split)} has no labels in {origins}.")
    if unlabelled:
        image_count, names = format_count(len(unlabelled), "image"), format_truncated_list(unlabelled, 3)
        logger.warning("%s: skipped %s with no label in %s: %s.", root, image_count, origins, names)
    return RecordSet(records, f"labels in {origins}")


def _label_by_directory(root: str, files: list[_File], layout: Layout) -> DirectoryLabels:
    directories = [file.directories for file in files]
    if layout != "one-class" and (indices := find_unclassified_files(directories)):
        names = format_truncated_list([files[index].path for index in indices], 3)
        raise AfieldError(
            f"{root} has images outside any class directory: {names}. Move or --exclude them, or give a CSV with "
            f"the columns path and label. {ONE_CLASS_ADVICE}"
        )
    return detect_layout(root, directories, layout)


def _read_class_directories(
    root: str,
    scan: DirectoryScan,
    annotations: Annotations,
    has_masks: bool,
    layout: Layout,
    split: Split | None,
    files: list[_File],
) -> RecordSet:
    if split and layout == "domain/class" and all(len(file.directories) == 1 for file in files):
        layout = "class"  # the splits are the level that the user took for domains
    detected = _label_by_directory(root, files, layout)
    if detected.is_flat and layout != "one-class":
        validate_flat_directory(root, split, annotations.errors, has_masks)
        validate_file_names(root, detected.labels[0], [file.path for file in files])
    elif layout == "auto" and split in (None, "train") and len(set(detected.labels)) == 1:
        validate_lone_class(root, detected.labels[0], files[0].path, scan)
    elif annotations.errors:
        logger.warning("%s: the directories are taken as the classes. %s", root, annotations.errors[0])
    records = [
        Record(os.path.join(root, file.path), label, os.path.join(root, domain) if domain else root)
        for file, label, domain in zip(files, detected.labels, detected.domains, strict=True)
    ]
    return RecordSet(records, detected.pattern, is_flat_directory=detected.is_flat)
