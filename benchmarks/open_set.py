"""Adapting to a target with unknowns, at four shares of them."""

import itertools
import resource
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import afield
from afield.common.limits import MAX_CLASSES
from benchmarks.harness import BenchmarkRun, list_labelled_files, time_call, time_process
from tests.support.processes import AFIELD

SHARES = {"none": 0.0, "10%": 0.1, "natural": None, "85%": 0.85}
OFFICE_KNOWN = "back_pack bike calculator headphones keyboard laptop_computer monitor mouse mug projector"
OFFICE_UNKNOWN = "pen phone printer punchers ring_binder ruler scissors speaker stapler tape_dispenser trash_can"


@dataclass(frozen=True)
class Task:
    source: Path
    target: Path
    known: list[str]
    unknown: list[str]

    def list_source(self) -> tuple[list[str], list[str]]:
        paths, labels = zip(*(pair for pair in zip(*list_labelled_files(self.source)) if pair[1] in self.known))
        return list(paths), list(labels)

    def sample_target(self, share: float | None = None, draw: int = 0) -> tuple[list[str], list[str]]:
        """Target files and labels, with unknown or known images dropped at random to reach the share."""
        paths, labels = map(np.array, list_labelled_files(self.target))
        generator = np.random.default_rng(draw)
        known, unknown = (
            generator.permutation(np.flatnonzero(np.isin(labels, names))) for names in (self.known, self.unknown)
        )
        if share is not None:
            unknown = unknown[: round(len(known) * share / (1 - share))]
            known = known[: round(len(unknown) * (1 - share) / share)] if share > 0.5 else known
        rows = np.concatenate([known, unknown])
        return paths[rows].tolist(), labels[rows].tolist()


def list_office31_tasks(run: BenchmarkRun) -> list[Task]:
    pairs = itertools.permutations((run.data / "office31" / name for name in ("amazon", "webcam", "dslr")), 2)
    return [Task(source, target, OFFICE_KNOWN.split(), OFFICE_UNKNOWN.split()) for source, target in pairs]


def list_pacs_tasks(run: BenchmarkRun) -> list[Task]:
    classes = ["dog", "elephant", "giraffe", "guitar"], ["horse", "house", "person"]
    return [
        Task(run.data / "pacs/photo", run.data / "pacs" / name, *classes)
        for name in ("art_painting", "cartoon", "sketch")
    ]


def list_grocery_tasks(run: BenchmarkRun) -> list[Task]:
    products = sorted(set(list_labelled_files(run.data / "grocery/catalogue")[1]))
    return [Task(run.data / "grocery/catalogue", run.data / "grocery/test", products[::2], products[1::2])]


def compute_open_set_score(model: Any, *sample: Any) -> float:
    """HOS, or the mean class recall where no image is unknown."""
    result = afield.evaluate(model, *sample)
    return 100 * (result.os_star if result.hos is None else result.hos)


def _score_shares(run: BenchmarkRun, tasks: list[Task], draw_count: int = 3, **heading: str) -> dict[str, float]:
    unadapted = [afield.fit(*task.list_source()) for task in tasks]
    for method in "unadapted", "auto":
        cells = {}
        for name, share in SHARES.items():
            scores = []
            for (task, unadapted_model), draw in itertools.product(
                zip(tasks, unadapted), range(draw_count if share else 1)
            ):
                files, labels = task.sample_target(share, draw)
                model = unadapted_model if method == "unadapted" else afield.fit(*task.list_source(), target=files)
                scores.append(compute_open_set_score(model, files, labels))
            cells[name] = float(np.mean(scores))
        run.add_row(**heading, method=method, **cells)
    return cells


def benchmark_office31_open(run: BenchmarkRun) -> dict[str, float]:
    return _score_shares(run, list_office31_tasks(run))


def benchmark_pacs_open(run: BenchmarkRun) -> dict[str, float]:
    return _score_shares(run, list_pacs_tasks(run))


def benchmark_grocery_open(run: BenchmarkRun) -> dict[str, float]:
    return _score_shares(run, list_grocery_tasks(run))


def benchmark_other_splits(run: BenchmarkRun) -> None:
    """Known and unknown classes drawn at random, which the defaults were not developed on. One draw a share."""
    generator = np.random.default_rng(2027)
    for name, tasks in (
        ("office31", list_office31_tasks(run)[:3]),
        ("pacs", list_pacs_tasks(run)[:2]),
        ("grocery", list_grocery_tasks(run) * 2),
    ):
        split_tasks = []
        for task in tasks:
            classes = generator.permutation(sorted(set(list_labelled_files(task.source)[1]))).tolist()
            split_tasks.append(Task(task.source, task.target, classes[::2], classes[1::2]))
        _score_shares(run, split_tasks, draw_count=1, data=name)


def benchmark_adapt_speed(run: BenchmarkRun) -> dict[str, float]:
    """`fit` as a whole process from cached features, and the estimator on 100,000 target vectors."""
    for name, task in (
        ("office31", list_office31_tasks(run)[2]),
        ("pacs", list_pacs_tasks(run)[2]),
        ("grocery", list_grocery_tasks(run)[0]),
    ):
        afield.fit(*task.list_source(), target=task.sample_target()[0])
        (source := run.scratch / "source.txt").write_text("".join(f"{p} {c}\n" for p, c in zip(*task.list_source())))
        (target := run.scratch / "target.txt").write_text("\n".join(task.sample_target()[0]))
        seconds, peak, _ = time_process(*AFIELD, "fit", source, "--target", target, "-o", run.scratch / "model")
        run.add_row(case=f"afield fit, {name}", seconds=seconds, peak_mb=peak)
    paths, labels = task.list_source()
    real, generator = afield.embed(task.target).vectors, np.random.default_rng(0)
    mixed = (
        0.8 * real[generator.integers(len(real), size=100_000)]
        + 0.2 * real[generator.integers(len(real), size=100_000)]
    )
    seconds, _ = time_call(afield.FeatureClassifier().fit, afield.embed(paths).vectors, labels, mixed)
    run.add_row(
        case="100,000 target vectors", seconds=seconds, peak_mb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    )
    return {"slowest_fit": max(row["seconds"] for row in run.rows[:3]), "large_seconds": seconds}


def benchmark_adapt_scale(run: BenchmarkRun) -> dict[str, float]:
    """The estimator on synthetic features of the default's width, with two source and three target rows a class."""
    generator = np.random.default_rng(0)
    for class_count in 200, 2000, MAX_CLASSES:
        centres = generator.standard_normal((class_count, 1152), np.float32)
        labels = np.arange(5 * class_count) % class_count
        rows, split = centres[labels] + generator.standard_normal((len(labels), 1152), np.float32), 2 * class_count
        seconds, model = time_call(afield.FeatureClassifier().fit, rows[:split], labels[:split], rows[split:])
        accuracy = 100 * model.score(rows[-500:], labels[-500:])
        run.add_row(classes=class_count, seconds=seconds, ms_per_class=1000 * seconds / class_count, accuracy=accuracy)
    return {"growth": run.rows[1]["ms_per_class"] / run.rows[0]["ms_per_class"]}
