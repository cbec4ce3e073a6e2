"""Discovery of the labels that an export stores beside its images, in tables or detection annotations."""

import functools
import json
import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from afield.common.errors import AfieldError
from afield.config.reading import LabelledReadOptions
from afield.data import detection_formats
from afield.data.detection_formats import PARSE_ERRORS
from afield.data.files import get_suffix, open_file, read_file
from afield.data.layouts import ANNOTATION_DIRECTORY, WRAPPER_NAMES
from afield.data.list_files import load_image_table
from afield.data.listed_paths import FileLookup
from afield.data.records import NoLabelsError, Split
from afield.data.scanning import TABLE_SUFFIXES, DirectoryScan
from afield.data.splits import find_split_in_file_name
from afield.data.table_files import is_coco_document
from afield.data.table_labels import read_table_labels
from afield.data.tables import define_column, format_cell

# The names that Hugging Face's imagefolder and Roboflow define. Their labels take precedence over directory names.
CONVENTIONAL_STEMS = frozenset({"metadata", "_classes", "_annotations", "_annotations.coco"})
MAX_TABLE_COUNT = 16  # with other names, nearest the root first: a tree may hold thousands of unrelated files
MIN_DISTINCTIVE_STEM_LENGTH = 6  # a shorter one, such as `12`, occurs in unrelated files by chance
MENTION_SEARCH_BYTES = 2**24


@dataclass
class Annotations:
    """The labels of a tree's images, by relative path."""

    labels: dict[str, set[str]] = field(default_factory=dict)
    domains: dict[str, str] = field(default_factory=dict)
    splits: dict[str, Split] = field(default_factory=dict)
    origins: dict[str, set[str]] = field(default_factory=dict)  # the images that each file or format labels
    is_conventional: bool = False
    unmatched_names: list[str] = field(default_factory=list)  # labelled entries that name no image of the tree
    errors: list[AfieldError] = field(default_factory=list)  # of files that name the images but cannot be used


def read_annotations(root: str, scan: DirectoryScan, options: LabelledReadOptions) -> Annotations:
    """Read the tables and COCO files under `root` or, if they label nothing, the files that each describe an image."""
    if not scan.metadata_files:
        return Annotations()
    reader = _AnnotationReader(root, scan.images, options)
    images_by_key = {_get_sidecar_key(image): image for image in scan.images}
    sidecars: defaultdict[str, dict[str, str]] = defaultdict(dict)
    tables = []
    for file in scan.metadata_files:
        if image := images_by_key.get(_get_sidecar_key(file)):
            sidecars[get_suffix(file)][image] = file
        elif get_suffix(file) in TABLE_SUFFIXES | {"xml"} and "submission" not in posixpath.basename(file).lower():
            tables.append(file)
    other_tables = sorted((file for file in tables if not _is_conventional(file)), key=lambda file: file.count("/"))
    for file in [*filter(_is_conventional, tables), *other_tables[:MAX_TABLE_COUNT]]:
        reader.add_table(file)
    if not options.label_column:
        get_names = functools.cache(lambda: detection_formats.read_yolo_class_names(root, scan.metadata_files))
        reader.add_sidecars("YOLO", sidecars["txt"], lambda content: detection_formats.parse_yolo(content, get_names))
        reader.add_sidecars("Pascal VOC", sidecars["xml"], detection_formats.parse_voc)
        reader.add_sidecars("LabelMe", sidecars["json"], detection_formats.parse_labelme)
    return reader.annotations


class _AnnotationReader:
    def __init__(self, root: str, images: Sequence[str], options: LabelledReadOptions) -> None:
        self._root, self._images, self._options = root, images, options
        self._lookup = FileLookup(root, images)
        self.annotations = Annotations()

    def add_table(self, file: str) -> None:
        """Add the labels in `file`. Its faults matter only if it is about these images."""
        path = os.path.join(self._root, file)
        try:
            if get_suffix(file) == "xml":
                raise NoLabelsError(f"{path} names the images, in an XML format other than Pascal VOC.")
            if not (get_suffix(file) == "json" and self._add_coco(file, path)):
                self._add_label_table(file, path)
        except AfieldError as error:
            if get_suffix(file) != "txt" and self._may_describe_images(path):
                self.annotations.errors.append(error)

    def add_sidecars(self, format_name: str, files: dict[str, str], parse: Callable[[bytes], set[str]]) -> None:
        """Add the labels in one file for each image, unless there are labels already or it is another format."""
        if self.annotations.labels:
            return
        for image, file in files.items():
            try:
                if labels := parse(read_file(path := os.path.join(self._root, file))):
                    self.annotations.labels[image] = labels
            except (AfieldError, OSError, *PARSE_ERRORS) as error:
                if self.annotations.labels or isinstance(error, AfieldError):
                    self.annotations.errors.append(AfieldError(f"{path} is not a valid {format_name} file: {error}."))
                break
        if self.annotations.labels:
            self.annotations.origins[f"{format_name} annotations"] = set(self.annotations.labels)

    def _add_coco(self, file: str, path: str) -> bool:
        """Return whether `file` is in COCO format."""
        document = None
        with suppress(OSError, ValueError, RecursionError):
            document = json.loads(read_file(path))
        if not is_coco_document(document):
            return False
        try:
            classes = detection_formats.parse_coco(document)
        except PARSE_ERRORS as error:
            raise NoLabelsError(f"{path} is in COCO format, but not with object classes: {error!r}.") from error
        entries = [(name, label, "", None) for name, labels in classes.items() for label in labels]
        self._add_entries(file, f"COCO annotations {file}", entries)
        return True

    def _add_label_table(self, file: str, path: str) -> None:
        table = load_image_table(path, self._options)
        path_index = table.require_column(define_column("path", self._options))
        if len(table.header) < 2 or "unknown_score" in table.header:  # a plain list, or afield's own predictions
            return
        names = [format_cell(row.values[path_index]) for row in table.rows]
        try:
            if any(self._lookup.find_file(name, file) for name in names):
                labels = read_table_labels(table, self._options)
                entries = zip(names, labels.labels, labels.domains, labels.splits, strict=True)
                self._add_entries(file, file, [entry for entry in entries if entry[1]])
        except AfieldError as error:
            self.annotations.errors.append(error)

    def _add_entries(self, file: str, origin: str, entries: Sequence[tuple[str, str, str, Split | None]]) -> None:
        """Add entries of a written path, a label, a domain and a split."""
        images = [self._lookup.find_file(name, file) for name, *_ in entries]
        if not any(images):
            return
        annotations, file_split = self.annotations, find_split_in_file_name(posixpath.basename(file))
        annotations.origins[origin] = set(filter(None, images))
        annotations.is_conventional |= _is_conventional(file)
        for image, (name, label, domain, row_split) in zip(images, entries, strict=True):
            if image is None:
                annotations.unmatched_names.append(name)
                continue
            annotations.labels.setdefault(image, set()).add(label)
            if domain:
                annotations.domains[image] = domain
            # An image that is listed for training and also for another split stays out of training.
            if (split := row_split or file_split) and annotations.splits.get(image, "train") == "train":
                annotations.splits[image] = split

    def _may_describe_images(self, path: str) -> bool:
        """Return whether the name of a file that could not be parsed, or a name in it, suggests that it has labels."""
        content = b""
        with suppress(OSError), open_file(path) as stream:
            content = stream.read(MENTION_SEARCH_BYTES).replace(b"\0", b"")  # UTF-16 has zeros between the letters
        for image in self._images[:: max(1, len(self._images) // 8)]:
            stem, suffix = posixpath.splitext(posixpath.basename(image))
            if os.fsencode(stem if len(stem) >= MIN_DISTINCTIVE_STEM_LENGTH else stem + suffix) in content:
                return True
        is_named_for_labels = _is_conventional(path) or "label" in os.path.basename(path).lower()
        return is_named_for_labels and get_suffix(path) not in ("json", "xml")


def _is_conventional(file: str) -> bool:
    return os.path.splitext(os.path.basename(file))[0].lower() in CONVENTIONAL_STEMS


def _get_sidecar_key(file: str) -> tuple[str, ...]:
    """Return a key that is equal for `train/images/a.jpg`, `train/labels/a.txt` and `train/a.xml`."""
    directory, name = posixpath.split(file)
    return *_strip_role_directories(directory), posixpath.splitext(name)[0]


@functools.lru_cache(maxsize=1024)
def _strip_role_directories(directory: str) -> tuple[str, ...]:
    names = (name for name in directory.split("/") if name and name.lower() not in WRAPPER_NAMES)
    return tuple(name for name in names if not ANNOTATION_DIRECTORY.fullmatch(name))
