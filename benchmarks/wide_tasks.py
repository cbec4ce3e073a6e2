"""The 13 tasks of the `wide` protocol, and variations of them."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

LABEL_ALIASES = {"backpack": "back_pack"}
# The data set, source, target, and the number of images a class that are used of each (None for all).
DOMAIN_PAIRS = (
    ("plants", "lab", "field_crop", None),
    ("plants", "lab", "field", None),
    ("cells", "bccd", "tecom", None),
    ("cells", "tecom", "bccd", None),
    ("aerial", "rsscn7", "ucmerced", None),
    ("aerial", "ucmerced", "rsscn7", None),
    ("grocery", "catalogue", "test", None),
    ("office31", "amazon", "webcam", 30),
    ("office31", "dslr", "amazon", 30),
    ("pacs", "sketch", "art_painting", 60),
    ("circuits", "train", "test", None),
    ("steel", "train", "test", None),
)


def get_label(path: Path) -> str:
    return LABEL_ALIASES.get(path.parent.name, path.parent.name)


def group_by_label(paths: Iterable[Path]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[get_label(path)].append(path)
    return dict(sorted(groups.items()))


def slice_classes(paths: Iterable[Path], start: int = 0, stop: int | None = None) -> tuple[Path, ...]:
    return tuple(path for group in group_by_label(paths).values() for path in group[start:stop])


def select_classes(paths: Iterable[Path], labels: Collection[str]) -> tuple[Path, ...]:
    return tuple(path for path in paths if get_label(path) in labels)


def list_images(directory: Path, start: int = 0, stop: int | None = None) -> tuple[Path, ...]:
    paths = sorted(path for path in directory.rglob("*") if path.suffix.lower() in {".jpg", ".jpeg", ".png"})
    if not paths:
        raise FileNotFoundError(f"{directory} contains no images")
    return slice_classes(paths, start, stop)


@dataclass(frozen=True)
class Task:
    name: str
    source: tuple[Path, ...]
    target: tuple[Path, ...]

    @property
    def classes(self) -> list[str]:
        return list(group_by_label(self.source))

    def skew_target(self) -> Self:
        """Subsample the target so that its class sizes decay geometrically to a tenth."""
        groups = list(group_by_label(self.target).values())
        fractions = (0.1 ** (index / (len(groups) - 1)) for index in range(len(groups)))
        kept = (group[: math.ceil(len(group) * fraction)] for group, fraction in zip(groups, fractions))
        return replace(self, target=tuple(path for group in kept for path in group))

    def remove_source_classes(self, start: int, step: int) -> Self:
        """Make every `step`-th class unknown."""
        return replace(self, source=select_classes(self.source, set(self.classes) - set(self.classes[start::step])))

    def set_unknown_share(self, share: float, seed: int = 0) -> Self:
        """Drop unknown or known target images at random to reach `share`."""
        generator, classes = np.random.default_rng(seed), set(self.classes)
        is_known = np.array([get_label(path) in classes for path in self.target])
        known, unknown = (generator.permutation(np.flatnonzero(mask)) for mask in (is_known, ~is_known))
        unknown = unknown[: round(len(known) * share / (1 - share))]
        known = known[: round(len(unknown) * (1 - share) / share)] if share > 0.5 else known
        return replace(self, target=tuple(self.target[row] for row in np.concatenate([known, unknown])))

    def sample_classes(self, source_count: int, target_count: int) -> Self:
        """Keep random classes. The side with fewer has a subset of the other's."""
        labels = np.random.default_rng(list(self.name.encode())).permutation(self.classes).tolist()
        source, target = labels[:source_count], labels[:target_count]
        return replace(self, source=select_classes(self.source, source), target=select_classes(self.target, target))


VARIATIONS: dict[str, Callable[[Task], Task]] = {
    "two classes": lambda task: task.sample_classes(2, 2),
    "three classes": lambda task: task.sample_classes(3, 3),
    "two classes, one unknown": lambda task: task.sample_classes(2, 3),
    "half of the classes absent": lambda task: task.sample_classes(len(task.classes), len(task.classes) // 2),
    "one class present": lambda task: task.sample_classes(len(task.classes), 1),
    "three source images a class": lambda task: replace(task, source=slice_classes(task.source, 0, 3)),
    "three target images a class": lambda task: replace(task, target=slice_classes(task.target, 0, 3)),
    "reversed": lambda task: replace(task, source=task.target, target=task.source),
}


def list_tasks(data: Path, name_filter: str = "") -> list[Task]:
    tasks = [
        Task(f"{name} {source}>{target}", *(list_images(data / name / domain, 0, stop) for domain in (source, target)))
        for name, source, target, stop in DOMAIN_PAIRS
    ]
    tasks.append(Task("plants lab>lab", list_images(data / "plants/lab", 0, 16), list_images(data / "plants/lab", 16)))
    return [task for task in tasks if name_filter in task.name]
