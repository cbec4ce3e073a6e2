"""Recognition of train, validation and test splits in directory names, file names and table cells."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, cast

from afield.data.records import Split

_SPLIT_WORDS = r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id|idate|idation)?|dev)|(?P<test>test(?:ing)?|eval))"
# Names such as `train`, `Testing`, `val2017`, `test_set` and `seg_train`, but not `test tube` or `trainers`.
_SPLIT_NAME = re.compile(rf"(?:[a-z0-9]+[_-])*{_SPLIT_WORDS}[ _-]?(?:set|split|data|dataset|images?|imgs?|\d{{1,4}})?")
_SPLIT_IN_FILE_NAME = re.compile(rf"(?<![a-z]){_SPLIT_WORDS}(?:labels?|set|list|data)?(?![a-z])")


class SplitPath(NamedTuple):
    """A file's split, or None if it is in none, and its directories without the split's."""

    split: Split | None
    directories: list[str]


@functools.lru_cache(maxsize=4096)
def parse_split_name(name: str) -> Split | None:
    """Return the split that a directory name or a table cell denotes."""
    match = _SPLIT_NAME.fullmatch(name.strip().lower())
    return cast("Split", match.lastgroup) if match else None


def find_split_in_file_name(name: str) -> Split | None:
    """Return the split in a name such as `train_labels.csv` or `instances_val2017.json`, if it has exactly one."""
    splits = {match.lastgroup for match in _SPLIT_IN_FILE_NAME.finditer(name.lower())}
    return cast("Split", splits.pop()) if len(splits) == 1 else None


def describe_split(root: str, split: Split | None) -> str:
    """Return the subject of a sentence about `split` of the source `root`."""
    return root if split is None else f"The {split} split of {root}"


def detect_split_directories(directories: Sequence[list[str]]) -> list[SplitPath] | None:
    """Assign files, given as their lists of directories, to splits. Return None if no level holds splits.

    A level holds splits if two different ones are siblings there, so a class named `train` alone is not one.
    """
    distinct = set(map(tuple, directories))
    for depth in range(max(map(len, distinct), default=0)):
        splits_by_parent: defaultdict[tuple[str, ...], set[Split]] = defaultdict(set)
        for path in distinct:
            if len(path) >= depth:
                splits = splits_by_parent[path[:depth]]
                if len(path) > depth and (split := parse_split_name(path[depth])):
                    splits.add(split)
        if 2 * sum(len(splits) > 1 for splits in splits_by_parent.values()) >= len(splits_by_parent):
            return [_assign_split(path, depth, splits_by_parent) for path in directories]
    return None


def _assign_split(path: list[str], depth: int, splits_by_parent: dict[tuple[str, ...], set[Split]]) -> SplitPath:
    if len(path) > depth and (split := parse_split_name(path[depth])):
        return SplitPath(split, path[:depth] + path[depth + 1 :])
    # A class or domain that was not divided, beside others that were, is training data.
    is_undivided = len(path) >= depth and not splits_by_parent[tuple(path[:depth])]
    return SplitPath("train" if is_undivided else None, path)
