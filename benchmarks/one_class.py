"""Accuracy and speed of one-class models. The peer is anomalib's PatchCore, in an environment of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

import afield
from benchmarks.harness import BenchmarkRun, time_call

PEER_VARIABLE = "ANOMALIB_PYTHON"  # the interpreter of the environment that has anomalib
PLANT_TRAIN_COUNT = 25
FEW_IMAGE_COUNT = 4
NAMED_IMAGE_COUNT = 5


class OneClassTask(NamedTuple):
    """Good images to fit on, and good and defective images to score."""

    name: str
    train: list[Path]
    good: list[Path]
    defective: list[Path]


def benchmark_one_class(run: BenchmarkRun) -> dict[str, float]:
    """Each data set with all its training images, with 4 of them, and with a defect added for every 8 of them."""
    tasks = [task for task in list_tasks(run.data) if run.only in task.name]
    for name in dict.fromkeys(task.name for task in tasks):
        for condition, convert in ("clean", lambda task: task), ("few", _keep_few), ("contaminated", _contaminate):
            scores = [_score_task(convert(task)) for task in tasks if task.name == name]
            run.add_row(data=name, condition=condition, **{key: fmean(row[key] for row in scores) for key in scores[0]})
    return {name: value for name, value in run.rows[0].items() if isinstance(value, float)}


def benchmark_named_defects(run: BenchmarkRun) -> dict[str, float]:
    """Fit on the good class and 5 images each of every second kind of defect. The other kinds stay unnamed."""
    for task in list_tasks(run.data):
        kinds = sorted({path.parent.name for path in task.defective})
        if len(kinds) < 2 or run.only not in task.name:
            continue
        by_kind = ([path for path in task.defective if path.parent.name == kind] for kind in kinds[::2])
        named = [path for paths in by_kind for path in paths[:NAMED_IMAGE_COUNT]]
        good_name = task.train[0].parent.name
        model = afield.fit(*_label_by_directory(task.train + named), normal_class=good_name)
        test = [path for path in task.good + task.defective if path not in named]
        result = afield.evaluate(model, *_label_by_directory(test))
        unnamed = [each.label for each, truth in zip(result.predictions, result.truth) if truth == "unknown"]
        run.add_row(
            data=task.name,
            good_recall=100 * result.recalls[good_name],
            named_recall=100 * fmean(result.recalls[kind] for kind in kinds[::2]),
            unnamed_rejected=100 * result.unk,
            unnamed_passed_as_good=100 * unnamed.count(good_name) / len(unnamed),
        )
    return {name: fmean(row[name] for row in run.rows) for name in run.rows[0] if name != "data"}


def benchmark_one_class_speed(run: BenchmarkRun) -> dict[str, float]:
    """Fit on the 40 good tiles and score the 180 others, with a cold feature cache and without imports or downloads."""
    task = next(list_tasks(run.data))
    test = task.good + task.defective
    afield.fit(task.good[:2], ["good"] * 2).predict(task.good[2])  # loads the libraries, and compiles once
    with run.use_empty_feature_cache():
        fit_seconds, _ = time_call(afield.fit, run.data / "tiles/train", output=run.scratch / "model")
        predict_seconds, predictions = time_call(lambda: afield.load(run.scratch / "model").predict(test))
    scores = [prediction.unknown_score for prediction in predictions]
    ours = run.add_row(
        tool="afield", auroc=_compute_auroc(task, scores), fit_seconds=fit_seconds, predict_seconds=predict_seconds
    )
    command = [os.environ.get(PEER_VARIABLE, sys.executable), Path(__file__).with_name("patchcore_peer.py")]
    request = json.dumps({"train": task.train, "test": test}, default=str)
    reply = json.loads(subprocess.run(command, input=request, stdout=subprocess.PIPE, text=True, check=True).stdout)
    peer = run.add_row(tool="PatchCore", auroc=_compute_auroc(task, reply.pop("scores")), **reply)
    speedups = {f"{job}_speedup": peer[f"{job}_seconds"] / ours[f"{job}_seconds"] for job in ("fit", "predict")}
    return speedups | {"speedup": min(speedups.values())}


def list_tasks(data: Path) -> Iterator[OneClassTask]:
    """Yield tiles; each class of steel and of circuits against the rest; and healthy leaves against diseased ones."""
    yield OneClassTask(
        "tiles", *(_list_files(data / "tiles" / part) for part in ("train/good", "test/good", "test/defect"))
    )
    for name, step in ("steel", 3), ("circuits", 6):
        test = {directory.name: _list_files(directory)[::step] for directory in _list_files(data / name / "test")}
        for label, good in test.items():
            others = [path for other, paths in test.items() if other != label for path in paths]
            yield OneClassTask(name, _list_files(data / name / "train" / label), good, others)
    for plant in "pepper", "tomato":
        healthy = _list_files(data / f"plants/lab/{plant}_healthy")
        diseases = [path for path in sorted(data.glob(f"plants/lab/{plant}_*")) if path != healthy[0].parent]
        diseased = [
            path for directory in diseases for path in _list_files(directory)[: 25 if plant == "pepper" else 10]
        ]
        yield OneClassTask("plants", healthy[:PLANT_TRAIN_COUNT], healthy[PLANT_TRAIN_COUNT:], diseased)


def _score_task(task: OneClassTask) -> dict[str, float]:
    predictions = afield.fit(task.train, ["good"] * len(task.train)).predict(task.good + task.defective)
    is_rejected = np.array([prediction.label == "unknown" for prediction in predictions])
    return {
        "auroc": _compute_auroc(task, [prediction.unknown_score for prediction in predictions]),
        "good_rejected": 100 * is_rejected[: len(task.good)].mean(),
        "defects_rejected": 100 * is_rejected[len(task.good) :].mean(),
    }


def _keep_few(task: OneClassTask) -> OneClassTask:
    return task._replace(train=task.train[:: len(task.train) // FEW_IMAGE_COUNT][:FEW_IMAGE_COUNT])


def _contaminate(task: OneClassTask) -> OneClassTask:
    count = len(task.train) // 8
    added = task.defective[:: len(task.defective) // count][:count]
    return task._replace(train=task.train + added, defective=[path for path in task.defective if path not in added])


def _compute_auroc(task: OneClassTask, scores: Sequence[float]) -> float:
    return 100 * roc_auc_score([False] * len(task.good) + [True] * len(task.defective), scores)


def _label_by_directory(paths: list[Path]) -> tuple[list[Path], list[str]]:
    return paths, [path.parent.name for path in paths]


def _list_files(directory: Path) -> list[Path]:
    return sorted(directory.iterdir())
