"""Fitting the coefficients of `afield.algorithms.rejection`, and scoring them on data sets that they did not see."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from afield.algorithms.rejection import IMAGE_COEFFICIENTS, TARGET_COEFFICIENTS, Coefficients, Evidence
from afield.classification.encoders import collect_fit_features, create_ensemble
from afield.classification.feature_fitting import fit_default
from afield.config.fit import FitSettings
from afield.data.sources import read_images, read_labelled
from afield.inference.embedder import Embedder
from benchmarks.harness import BenchmarkRun
from benchmarks.wide_tasks import VARIATIONS, Task, get_label, list_tasks

# Most targets have no unknowns, and a rejection is then always an error. The other groups have the weight 1.
GROUP_WEIGHTS = {
    "default": 8,
    "open": 3,
    "10% unknown": 3,
    "50% unknown": 2.5,
    "85% unknown": 2.5,
    "another data set": 0.3,
}
OBJECT_DATA_SETS = "office31", "pacs", "grocery"  # those of the open-set benchmarks, which score HOS
PENALTY = 2e-6  # on the squared coefficients. It keeps the logits soft


@dataclass(frozen=True)
class Case:
    """The evidence on one target, and each image's part of the score if it is accepted and if it is rejected."""

    group: str
    data_set: str
    evidence: Evidence
    accepted_scores: np.ndarray
    rejected_scores: np.ndarray

    def compute_score(self, coefficients: Coefficients, is_soft: bool = False) -> float:
        logits = self.evidence.compute_logits(coefficients)
        rejections = expit(logits) if is_soft else logits > 0
        return float(self.accepted_scores.sum() + rejections @ (self.rejected_scores - self.accepted_scores))


def iterate_variations(task: Task, other_task: Task) -> Iterator[tuple[str, Task]]:
    yield "default", task
    yield "skewed", task.skew_target()
    yield "open", task.remove_source_classes(2, 3)
    yield "open, other classes", task.remove_source_classes(0, 3)
    yield "another data set", replace(task, target=other_task.target[::3])
    yield from ((name, vary_task(task)) for name, vary_task in VARIATIONS.items())
    if task.name.startswith(OBJECT_DATA_SETS):
        for start, share in product((0, 1), (0, 0.1, 0.5, 0.85)):
            yield f"{share:.0%} unknown", task.remove_source_classes(start, 2).set_unknown_share(share)


def create_cases(group: str, task: Task) -> tuple[Case, Case]:
    """Return the cases of the adapted and of the unadapted model."""
    encoders = create_ensemble(None, FitSettings())
    source = read_labelled(task.source, map(get_label, task.source))
    embeddings, target = (
        Embedder(*encoders).embed_images(images) for images in (source.images, read_images(task.target))
    )
    result = fit_default(collect_fit_features(encoders, source, embeddings, target.features, use_names=True))
    labels = np.array(list(map(get_label, task.target)))
    is_unknown = ~np.isin(labels, source.classes)
    _, strata, sizes = np.unique(is_unknown if "%" in group else labels, return_inverse=True, return_counts=True)
    row_scores = 100 / len(sizes) / sizes[strata]

    def create_case(evidence: Evidence, scores: np.ndarray, rows: np.ndarray) -> Case:
        is_correct = np.array(source.classes)[scores.argmax(1)] == labels[rows]
        return Case(
            group, task.name.split()[0], evidence, row_scores[rows] * is_correct, (row_scores * is_unknown)[rows]
        )

    model, transduction = result.unadapted, result.transduction
    scores = model.probe.score_points(model.space.project(target.features))
    unadapted = create_case(model.collect_evidence(target.features), scores, target.rows)
    if transduction is None:
        return unadapted, unadapted
    return create_case(transduction.evidence, transduction.scores, result.target_rows), unadapted


def fit_coefficients(cases: Sequence[Case], initial: Coefficients) -> Coefficients:
    """Maximize the weighted mean score over the coefficients that are not 0 in `initial`."""
    group_sizes, is_free = Counter(case.group for case in cases), np.array(initial) != 0
    weights = np.array([GROUP_WEIGHTS.get(case.group, 1) / group_sizes[case.group] for case in cases])

    def compute_loss(values: np.ndarray) -> float:
        scores = [case.compute_score(Coefficients(*values * is_free), is_soft=True) for case in cases]
        return 100 * PENALTY * np.square(values[1:]).sum() - np.average(scores, weights=weights)

    return Coefficients(*minimize(compute_loss, initial, options={"eps": 1e-4, "gtol": 2e-3}).x * is_free)


def score_coefficients(run: BenchmarkRun, model: str, cases: Sequence[Case], shipped: Coefficients) -> list[float]:
    """Add a row for each group, and return the coefficients that all cases give."""
    held_out = {
        data_set: fit_coefficients([case for case in cases if case.data_set != data_set], shipped)
        for data_set in {case.data_set for case in cases}
    }
    for group in dict.fromkeys(case.group for case in cases):
        members = [case for case in cases if case.group == group]
        run.add_row(
            model=model,
            group=group,
            no_rejection=fmean(case.accepted_scores.sum() for case in members),
            shipped=fmean(case.compute_score(shipped) for case in members),
            held_out=fmean(case.compute_score(held_out[case.data_set]) for case in members),
        )
    return np.round(fit_coefficients(cases, shipped), 2).tolist()


def benchmark_wide_rejection(run: BenchmarkRun) -> dict[str, list[float]]:
    tasks = list_tasks(run.data)
    pairs = zip(tasks, tasks[5:] + tasks[:5])  # five rows on, the data set is always another one
    adapted, unadapted = zip(*(create_cases(*variation) for pair in pairs for variation in iterate_variations(*pair)))
    return {
        "target_coefficients": score_coefficients(run, "adapted", adapted, TARGET_COEFFICIENTS),
        "image_coefficients": score_coefficients(run, "unadapted", unadapted, IMAGE_COEFFICIENTS),
    }
