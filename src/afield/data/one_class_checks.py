"""Checks that a source which reads as one class is not several classes seen at the wrong level."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from afield.common.errors import AfieldError
from afield.common.formatting import format_truncated_list
from afield.data.files import get_suffix
from afield.data.layouts import ANNOTATION_DIRECTORY, is_generic_name
from afield.data.records import NoLabelsError, Split
from afield.data.scanning import TABLE_SUFFIXES, DirectoryScan
from afield.data.splits import describe_split

ONE_CLASS_ADVICE = "If all the images are of one class, pass --layout one-class."
# A word and a number, as in `cat.12.jpg` or `Maine_Coon_7.jpg`, where the word is not one that cameras write.
_NUMBERED_NAME = re.compile(r"(?!img|image|dsc|pxl|dji|gopr|photo|frame|screen)([a-z][a-z_ -]+[a-z])[._ -]\d+\.\w+")
MAX_DOMINANT_FRACTION = 0.75  # above this, the other names are exceptions within one class


def validate_flat_directory(root: str, split: Split | None, errors: Sequence[AfieldError], has_masks: bool) -> None:
    """Raise if a directory without class directories has unusable labels (`errors`), masks, or labels beside it."""
    if errors:
        raise type(errors[0])(f"{errors[0]} {ONE_CLASS_ADVICE}")
    if has_masks:
        raise NoLabelsError(f"{root} is a segmentation export: its masks label pixels, not images. {ONE_CLASS_ADVICE}")
    if split is not None:
        raise NoLabelsError(
            f"{describe_split(root, split)} has neither class directories nor a table of labels. {ONE_CLASS_ADVICE} "
            f"If {split!r} is the name of a class, pass --layout class."
        )
    parent, name = os.path.split(os.path.abspath(root))
    with suppress(OSError):
        for sibling in sorted(os.listdir(parent)) if is_generic_name(name) else ():
            is_label_table = "label" in sibling.lower() or sibling.lower().startswith(f"{name.lower()}.")
            if ANNOTATION_DIRECTORY.fullmatch(sibling) or (is_label_table and get_suffix(sibling) in TABLE_SUFFIXES):
                raise NoLabelsError(
                    f"{root} has no class directories, but {sibling} beside it may hold its labels. "
                    f"To use them, pass {parent}. {ONE_CLASS_ADVICE}"
                )


def validate_file_names(root: str, label: str, files: Sequence[str]) -> None:
    """Raise if a flat directory has a generic name, and its file names look like classes."""
    matches = [_NUMBERED_NAME.fullmatch(posixpath.basename(file).lower()) for file in files]
    if not (is_generic_name(label) and all(matches)):
        return
    counts = Counter(match[1] for match in matches if match)
    if min(counts.values()) > 1 and max(counts.values()) <= MAX_DOMINANT_FRACTION * len(files):
        raise NoLabelsError(
            f"{root} has no class directories, but its file names suggest the classes "
            f"{format_truncated_list(sorted(counts), 3)}. Move each into a directory, or give a CSV with the columns "
            f"path and label. {ONE_CLASS_ADVICE}"
        )


def validate_lone_class(root: str, label: str, file: str, scan: DirectoryScan) -> None:
    """Raise if the only class directory, which holds `file`, has siblings without readable images."""
    components = file.split("/")
    parent = "".join(f"{name}/" for name in components[: components.index(label)])
    paths = [*scan.unsupported_files, *(f"{path}/" for path in (*scan.empty_directories, *scan.inaccessible_paths))]
    below = (path.removeprefix(parent) for path in paths if path.startswith(parent))
    siblings = {path.partition("/")[0] for path in below if "/" in path} - {label}
    if names := sorted(name for name in siblings if not is_generic_name(name)):
        raise AfieldError(
            f"{root} has images only in {label}, and none that afield can read in {format_truncated_list(names, 3)}. "
            f"For a model of that one class, pass {os.path.join(root, parent, label)}."
        )
