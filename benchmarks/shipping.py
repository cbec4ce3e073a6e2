"""The benchmarks of `discover` and `export`."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
from PIL import Image

import afield
from benchmarks.harness import BenchmarkRun
from benchmarks.open_set import Task, list_grocery_tasks, list_office31_tasks


def fit_amazon_to_webcam(run: BenchmarkRun) -> tuple[Task, afield.Classifier]:
    """Return the first Office-31 task, and its saved model."""
    task = list_office31_tasks(run)[0]
    return task, afield.fit(*task.list_source(), target=task.sample_target()[0], output=run.scratch / "model")


def benchmark_discover(run: BenchmarkRun) -> dict[str, float]:
    """Discover groups, name them, fit again, and score on other images."""
    office, grocery = list_office31_tasks(run), list_grocery_tasks(run)[0]
    figures = run.add_row(data="office31", **_name_and_refit(office[0], office[1]))
    run.add_row(data="grocery", **_name_and_refit(grocery, replace(grocery, target=run.data / "grocery/train")))
    return figures


def _name_and_refit(task: Task, test_task: Task) -> dict[str, float]:
    """Each group is named after its majority class, as a person who looks at the contact sheet would name it."""
    truth, (paths, labels) = dict(zip(*task.sample_target())), task.list_source()
    test_paths, test_labels = test_task.sample_target()
    model = afield.fit(paths, labels, target=list(truth))
    groups = afield.discover(model, list(truth))
    majorities = [Counter(truth[path] for path in group.paths).most_common(1)[0] for group in groups]
    named = {path: name for group, (name, _) in zip(groups, majorities) for path in group.paths}
    refitted = afield.fit(paths + list(named), labels + list(named.values()), target=list(truth))
    before, after = (afield.evaluate(each, test_paths, test_labels).recalls for each in (model, refitted))
    is_correct = [prediction.label == label for prediction, label in zip(refitted.predict(test_paths), test_labels)]
    return {
        "groups": len(groups),
        "unknown_classes_leading": len({name for name, _ in majorities} & set(task.unknown)),
        "purity": 100 * sum(count for _, count in majorities) / len(named),
        "unknowns_grouped": 100 * np.mean([path in named for path, name in truth.items() if name in task.unknown]),
        "refit_accuracy": 100 * np.mean(is_correct),
        "old_classes_change": 100 * np.mean([after[name] - before[name] for name in task.known]),
    }


def benchmark_export(run: BenchmarkRun) -> dict[str, float]:
    """Compare `predict` with the export, run with only onnxruntime and Pillow, on all of webcam."""
    model = fit_amazon_to_webcam(run)[1]
    path = afield.export(model, run.scratch / "export")
    import onnxruntime  # after `export`, which turns off its telemetry

    session = onnxruntime.InferenceSession(path)
    metadata = {name: json.loads(value) for name, value in session.get_modelmeta().custom_metadata_map.items()}
    predictions, equal_count = model.predict(run.data / "office31/webcam"), 0
    for prediction in predictions:
        image = Image.open(prediction.path).convert("RGB")
        pixels = np.asarray(image.resize((metadata["resize"]["size"],) * 2, Image.Resampling.BICUBIC))
        equal_count += metadata["labels"][session.run(["label"], {"pixels": pixels[None]})[0][0]] == prediction.label
    agreement = 100 * equal_count / len(predictions)
    return run.add_row(images=len(predictions), agreement=agreement, megabytes=path.stat().st_size / 1e6)
