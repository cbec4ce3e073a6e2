"""Closed-set accuracy across domains."""

from functools import partial
from typing import Any

import numpy as np

import afield
from benchmarks.harness import BenchmarkRun, list_labelled_files

PACS = ["photo", "art_painting", "cartoon", "sketch"]


def compute_accuracy(model: Any, *sample: Any) -> float:
    return 100 * afield.evaluate(model, *sample, threshold=1.0).accuracy


def benchmark_pacs(run: BenchmarkRun) -> dict[str, float]:
    directories = {name: run.data / "pacs" / name for name in PACS}
    for names in True, False:
        for sources in "three others", "photo alone":
            scores = {}
            for target in PACS if sources == "three others" else PACS[1:]:
                source_directories = [
                    directories[name] for name in (PACS if sources == "three others" else PACS[:1]) if name != target
                ]
                scores[target] = compute_accuracy(
                    afield.fit(source_directories, closed_set=True, names=names), directories[target]
                )
            run.add_row(sources=sources, class_names=names, mean=np.mean(list(scores.values())), **scores)
    return {"accuracy": run.rows[0]["mean"], "from_photo": run.rows[1]["mean"]}


def benchmark_grocery(run: BenchmarkRun) -> dict[str, float]:
    catalogue, test, train = (run.data / "grocery" / name for name in ("catalogue", "test", "train"))
    cases: dict[str, dict[str, Any]] = {
        "no_target": {},
        "no_target_float32": {"precision": "float32"},
        "no_target_no_names": {"names": False},
        "target_test": {"target": test},
        "target_train": {"target": train},
    }
    for case, options in cases.items():
        run.add_row(case=case, accuracy=compute_accuracy(afield.fit(catalogue, closed_set=True, **options), test))
    references, photos = afield.embed(catalogue), afield.embed(test)
    nearest_paths = np.array(references.paths)[(photos.vectors @ references.vectors.T).argmax(1)]
    is_correct = [nearest.split("/")[-2] == path.split("/")[-2] for nearest, path in zip(nearest_paths, photos.paths)]
    run.add_row(case="backbone_alone", accuracy=100 * np.mean(is_correct))
    return {row["case"]: row["accuracy"] for row in run.rows}


def benchmark_fast(run: BenchmarkRun) -> dict[str, float]:
    """What the `fast` backbone costs, on a task of each kind."""
    from benchmarks.open_set import compute_open_set_score, list_office31_tasks
    from benchmarks.retrieval import compute_grocery_map, create_index, split_grocery

    catalogue, test = run.data / "grocery/catalogue", run.data / "grocery/test"
    tuning, database, _ = split_grocery(run)
    office, pacs = list_office31_tasks(run)[0], run.data / "pacs"
    for backbone in "objects", "fast":
        fit = partial(afield.fit, backbone=backbone)
        from_photo, tuned = fit(pacs / "photo", closed_set=True), afield.tune(tuning, backbone=backbone, steps=0)
        run.add_row(
            backbone=backbone,
            pacs_photo_to_art=compute_accuracy(from_photo, pacs / "art_painting"),
            pacs_photo_to_cartoon=compute_accuracy(from_photo, pacs / "cartoon"),
            office31_open=compute_open_set_score(
                fit(*office.list_source(), target=office.sample_target()[0]), *office.sample_target()
            ),
            grocery=compute_accuracy(fit(catalogue, closed_set=True), test),
            grocery_adapted=compute_accuracy(fit(catalogue, target=test, closed_set=True), test),
            grocery_search=compute_grocery_map(run, create_index(run, database, backbone=backbone)),
            grocery_search_whitened=compute_grocery_map(run, create_index(run, database, model=tuned)),
        )
    return {name: run.rows[1][name] - run.rows[0][name] for name in list(run.rows[0])[1:]}


def benchmark_uneven(run: BenchmarkRun) -> dict[str, float]:
    """Adaptation against no adaptation on imbalanced targets. The score is closed-set accuracy, or else HOS."""
    from benchmarks.open_set import compute_open_set_score, list_grocery_tasks, list_office31_tasks, list_pacs_tasks

    tasks = {
        "grocery": list_grocery_tasks(run)[0],
        "office31": list_office31_tasks(run)[0],
        "pacs": list_pacs_tasks(run)[2],
    }
    for name, task in tasks.items():
        for closed in True, False:
            paths, labels = list_labelled_files(task.source)
            known = sorted(set(labels)) if closed else task.known
            for case in "100 to 1", "half absent", "numbers for names":
                scores = []
                for draw in range(1 if case == "numbers for names" else 3):
                    rename = {
                        label: str(index) if case == "numbers for names" else label for index, label in enumerate(known)
                    }
                    source = zip(*((p, rename[label]) for p, label in zip(paths, labels) if label in rename))
                    files, truth = _sample_uneven_target(task, known, closed, case, np.random.default_rng(draw))
                    sample, source_columns = (files, [rename.get(label, "unknown") for label in truth]), list(source)
                    models = [afield.fit(*source_columns, target=target, closed_set=closed) for target in (None, files)]
                    scores.append(
                        [compute_accuracy(m, *sample) if closed else compute_open_set_score(m, *sample) for m in models]
                    )
                before, after = np.mean(scores, 0)
                run.add_row(
                    data=name, closed_set=closed, case=case, unadapted=before, adapted=after, gain=after - before
                )
    return {"worst_gain": min(row["gain"] for row in run.rows)}


def _sample_uneven_target(
    task: Any, known: list[str], closed: bool, case: str, generator: np.random.Generator
) -> tuple[list[str], list[str]]:
    paths, labels = map(np.array, list_labelled_files(task.target))
    rows = [np.flatnonzero(np.isin(labels, [] if closed else task.unknown))]
    order = sorted(generator.permutation(known), key=lambda name: -(labels == name).sum() * (case == "100 to 1"))
    for index, name in enumerate(order[: len(known) // 2 if case == "half absent" else None]):
        members, largest = generator.permutation(np.flatnonzero(labels == name)), (labels == order[0]).sum()
        rows.append(
            members[: max(1, round(largest * 0.01 ** (index / (len(known) - 1))))] if case == "100 to 1" else members
        )
    return paths[np.concatenate(rows)].tolist(), labels[np.concatenate(rows)].tolist()
