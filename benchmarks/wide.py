"""Recognition on 13 tasks from eight data sets. A score is the mean class recall on the target, in percent."""

import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache
from hashlib import sha256
from pathlib import Path
from statistics import fmean

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import afield
from afield.backbones.spec import SIGLIP
from benchmarks.harness import BenchmarkRun
from benchmarks.wide_tasks import VARIATIONS, Task, get_label, group_by_label, list_tasks

type Cells = dict[str, float | str]


def compute_recall(predicted: Iterable[object], paths: Sequence[Path], known_labels: Collection[str]) -> float:
    """A class that is not in `known_labels` expects `unknown`."""
    hits = defaultdict(list)
    for predicted_label, label in zip(predicted, map(get_label, paths), strict=True):
        hits[label].append(predicted_label == (label if label in known_labels else "unknown"))
    return 100 * fmean(map(fmean, hits.values()))


class Scorer:
    """Scores tasks on copies of their images, whose file names do not reveal the labels."""

    def __init__(self, directory: Path) -> None:
        self.copy_file = cache(
            lambda path: str(shutil.copy(path, directory / f"{sha256(bytes(path)).hexdigest()[:24]}{path.suffix}"))
        )

    def copy_files(self, paths: Iterable[Path]) -> list[str]:
        return list(map(self.copy_file, paths))

    def fit_model(self, task: Task, has_target: bool = True, **options: object) -> afield.Classifier:
        target = sorted(self.copy_files(task.target)) if has_target else None
        return afield.fit(self.copy_files(task.source), list(map(get_label, task.source)), target=target, **options)

    def score_model(self, model: afield.Classifier, paths: Sequence[Path]) -> float:
        return compute_recall((result.label for result in model.predict(self.copy_files(paths))), paths, model.classes)

    def score_fit(self, task: Task, **options: object) -> float:
        return self.score_model(self.fit_model(task, **options), task.target)

    def score_baseline(self, task: Task) -> float:
        """Centre each domain's SigLIP 2 features on its own mean, then fit a logistic regression."""
        domains = (
            afield.embed(self.copy_files(paths), backbone=SIGLIP).vectors for paths in (task.source, task.target)
        )
        centred = (vectors - vectors.mean(0) for vectors in domains)
        source, target = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True) for vectors in centred)
        model = LogisticRegression(alpha=1 / 30, class_weight="balanced", max_iter=200)
        predicted = model.fit(source, list(map(get_label, task.source))).predict(target)
        return compute_recall(predicted, task.target, task.classes)

    def score_default(self, task: Task, model: afield.Classifier) -> Cells:
        """`overconfidence` is the mean confidence minus the accuracy of `nearest_class`."""
        predictions = model.predict(self.copy_files(task.target))
        gaps = (
            prediction.confidence - (prediction.nearest_class == get_label(path))
            for prediction, path in zip(predictions, task.target, strict=True)
        )
        return {
            "default": compute_recall((prediction.label for prediction in predictions), task.target, task.classes),
            "reliability": model.record["reliability"],
            "overconfidence": 100 * fmean(gaps),
        }

    def score_open_set(self, task: Task) -> Cells:
        """Remove every third class from the source."""
        model = self.fit_model(task.remove_source_classes(2, 3))
        known_labels = model.class_names
        predictions = model.predict(self.copy_files(task.target))
        is_unknown = [get_label(path) not in known_labels for path in task.target]
        return {
            "open": compute_recall((prediction.label for prediction in predictions), task.target, known_labels),
            "open_auroc": 100 * roc_auc_score(is_unknown, [prediction.unknown_score for prediction in predictions]),
        }

    def score_partial_labels(self, task: Task, model: afield.Classifier) -> float:
        """Return the change on the other images from labelling up to 3 target images of every third class."""
        groups = list(group_by_label(task.target).values())[::3]
        labelled = tuple(path for paths in groups for path in paths[: min(3, len(paths) // 2)])
        remaining = [path for path in task.target if path not in labelled]
        refitted = self.fit_model(replace(task, source=task.source + labelled))
        return self.score_model(refitted, remaining) - self.score_model(model, remaining)

    def score_suggested_labels(self, task: Task, model: afield.Classifier) -> float:
        """Label the 3 images a class that `afield.suggest` selects, fit again, and score the whole target."""
        paths_by_copy = dict(zip(self.copy_files(task.target), task.target))
        count = min(3 * len(task.classes), len(task.target) // 3)
        labelled = tuple(paths_by_copy[row.path] for row in afield.suggest(model, sorted(paths_by_copy), count=count))
        return self.score_fit(replace(task, source=task.source + labelled))


def benchmark_wide(run: BenchmarkRun) -> dict[str, float]:
    scorer = Scorer(run.scratch)
    for task in list_tasks(run.data, run.only):
        model = scorer.fit_model(task)
        run.add_row(
            task=task.name,
            baseline=scorer.score_baseline(task),
            no_target=scorer.score_fit(task, has_target=False),
            **scorer.score_default(task, model),
            closed=scorer.score_fit(task, closed_set=True),
            skewed_baseline=scorer.score_baseline(task.skew_target()),
            skewed=scorer.score_fit(task.skew_target()),
            **scorer.score_open_set(task),
            partial_labels=scorer.score_partial_labels(task, model),
            suggested=scorer.score_suggested_labels(task, model),
        )
    means = {name: fmean(row[name] for row in run.rows) for name in run.rows[0] if name not in ("task", "reliability")}
    return means | {
        "worst_gain": min(row["default"] - row["baseline"] for row in run.rows),
        "worst_partial_labels": min(row["partial_labels"] for row in run.rows),
        "worst_calibration": max(abs(row["overconfidence"]) for row in run.rows),
    }


def benchmark_wide_variations(run: BenchmarkRun) -> dict[str, float]:
    """Each of `VARIATIONS` on every task, with no option."""
    scorer = Scorer(run.scratch)
    for name, vary_task in VARIATIONS.items():
        tasks = list(map(vary_task, list_tasks(run.data, run.only)))
        baseline, default = (np.array(list(map(score, tasks))) for score in (scorer.score_baseline, scorer.score_fit))
        run.add_row(
            variation=name, baseline=baseline.mean(), default=default.mean(), worst_gain=min(default - baseline)
        )
    return {name: fmean(row[name] for row in run.rows) for name in ("baseline", "default")}
