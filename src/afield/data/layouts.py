"""Detection of the level of a directory tree that holds the classes."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from afield.common.errors import AfieldError
from afield.common.formatting import format_truncated_list
from afield.config.reading import Layout
from afield.data.splits import parse_split_name

WRAPPER_NAMES = frozenset({"images", "image", "imgs", "img", "data", "jpegimages"})
GENERIC_NAMES = WRAPPER_NAMES | {"photos", "pictures", "pics", "dataset", "target", "unlabelled", "unlabeled"}
ANNOTATION_DIRECTORY = re.compile(r"labels?|annotations?|masks?|gt|ground[ _-]?truth|segmentation\w*", re.IGNORECASE)


@dataclass(frozen=True)
class DirectoryLabels:
    """The class and the domain of each file of a tree."""

    labels: list[str]
    domains: list[str]  # empty strings where the tree is one domain
    pattern: str
    is_flat: bool = False


def normalize_class_name(name: str) -> str:
    """Return a key that is equal for names that differ only in case, white space or Unicode normalisation."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def is_generic_name(name: str) -> bool:
    """Return whether a directory's name, such as `images` or `train`, says nothing about a class."""
    return normalize_class_name(name) in GENERIC_NAMES or parse_split_name(name) is not None


def detect_layout(root: str, directories: Sequence[list[str]], layout: Layout = "auto") -> DirectoryLabels:
    """Label files, given as their lists of directories below `root`.

    Raises:
        AfieldError: The tree does not have the given layout or, with "auto", has two plausible ones.
    """
    if layout == "one-class":
        return _label_as_one_class(root, [], len(directories))
    wrappers, directories = _strip_wrappers(directories)
    if all(path == directories[0] for path in directories) and all(map(is_generic_name, directories[0])):
        return _label_as_one_class(root, wrappers, len(directories))
    children: defaultdict[str, list[list[str]]] = defaultdict(list)
    for path in directories:
        children[path[0]].append(path[1:])
    subtrees = {top: _strip_class_wrapper(paths) for top, paths in children.items()}
    if layout == "auto":
        layout = _infer_layout(root, subtrees)
    prefix = "".join(f"{name}/" for name in wrappers)
    tops = [path[0] for path in directories]
    if layout == "class":
        return DirectoryLabels(tops, [""] * len(tops), f"{prefix}CLASS/…")
    if flat_tops := [top for top, paths in subtrees.items() if not all(paths)]:
        raise AfieldError(
            f"{root} is not DOMAIN/CLASS/…: {format_truncated_list(flat_tops, 3)} holds images outside any "
            "class directory."
        )
    remaining = {top: iter(paths) for top, paths in subtrees.items()}
    return DirectoryLabels([next(remaining[top])[0] for top in tops], tops, f"{prefix}DOMAIN/CLASS/…")


def find_unclassified_files(directories: Sequence[list[str]]) -> list[int]:
    """Return the indices of the files that are beside the class directories, which `detect_layout` does not accept."""
    stripped = _strip_wrappers(directories)[1]
    return [index for index, path in enumerate(stripped) if not path] if any(stripped) else []


def find_mask_directories(files: Sequence[str]) -> set[str]:
    """Return the directories, such as `masks/`, that hold annotations for a sibling `images/` or split directory."""
    children: defaultdict[str, set[str]] = defaultdict(set)
    for directory in {file.rpartition("/")[0] for file in files}:
        components = directory.split("/")
        for depth, name in enumerate(components):
            children["".join(f"{parent}/" for parent in components[:depth])].add(name)
    return {
        f"{parent}{name}/"
        for parent, names in children.items()
        if any(name.lower() in WRAPPER_NAMES for name in names) or len(set(map(parse_split_name, names)) - {None}) > 1
        for name in names
        if ANNOTATION_DIRECTORY.fullmatch(name)
    }


def _label_as_one_class(root: str, wrappers: list[str], file_count: int) -> DirectoryLabels:
    root_name = os.path.basename(os.path.abspath(root)).removesuffix(".zip") or "images"
    name = next((name for name in reversed(wrappers) if not is_generic_name(name)), root_name)
    return DirectoryLabels([name] * file_count, [""] * file_count, f"one class named {name!r}", is_flat=True)


def _strip_wrappers(directories: Sequence[list[str]]) -> tuple[list[str], Sequence[list[str]]]:
    """Descend through the levels that hold one directory and nothing else."""
    wrappers = []
    while all(len(path) > 1 and path[0] == directories[0][0] for path in directories):
        wrappers.append(directories[0][0])
        directories = [path[1:] for path in directories]
    return wrappers, directories


def _strip_class_wrapper(directories: Sequence[list[str]]) -> Sequence[list[str]]:
    if all(len(path) == 1 and normalize_class_name(path[0]) in WRAPPER_NAMES for path in directories):
        return [[] for _ in directories]
    return _strip_wrappers(directories)[1]


def _infer_layout(root: str, subtrees: dict[str, Sequence[list[str]]]) -> Layout:
    children = [{normalize_class_name(path[0]) for path in paths if path} for paths in subtrees.values()]
    name_counts = Counter(name for names in children for name in names)
    repeated_count = sum(count > 1 for count in name_counts.values())
    nested_count = sum(all(paths) for paths in subtrees.values())
    if not name_counts:
        return "class"
    if len(subtrees) == 1:
        raise AfieldError(
            f"{root} can be read in two ways: {next(iter(subtrees))} holds both images and the directories "
            f"{format_truncated_list(sorted(name_counts), 3)}. If it is one class, pass --layout one-class. If those "
            "directories are the classes, move or --exclude the images beside them."
        )
    if nested_count < len(subtrees) and repeated_count < 2:
        return "class"  # some top directories hold images directly, and the others share no class-like names
    # Subdirectories such as `2023` or `front` also repeat in every class, but then the top level is the wider one.
    if nested_count == len(subtrees) and 2 * repeated_count > len(name_counts) > len(subtrees):
        return "domain/class"
    raise AfieldError(
        f"{root} can be read in two ways. If the classes are {format_truncated_list(sorted(subtrees), 3)}, pass "
        f"--layout class. If they are {format_truncated_list(sorted(name_counts), 3)}, pass --layout domain/class."
    )
