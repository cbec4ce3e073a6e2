"""Instance search: Grocery's split, places from night to day, the `match` column, and Oxford and Paris."""

from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

import afield
from afield.data.sources import ImageSource
from afield.retrieval.hits import Hit
from benchmarks.harness import BenchmarkRun, list_labelled_files, time_call

RESNET = "timm/resnet50.tv_in1k"
MAX_FRAME_OFFSET = 2
_index_numbers = count()


def split_grocery(run: BenchmarkRun) -> tuple[list[str], list[str], tuple[list[str], list[str]]]:
    """Return photos to tune on and, of the other products, the database and the labelled queries."""
    train, test = (list(zip(*list_labelled_files(run.data / "grocery" / part))) for part in ("train", "test"))
    tuning_labels = set(sorted(set(list_labelled_files(run.data / "grocery/catalogue")[1]))[::2])
    queries = [(path, label) for path, label in test if label not in tuning_labels]
    return (
        [path for path, label in train + test if label in tuning_labels],
        [path for path, label in train if label not in tuning_labels],
        ([path for path, _ in queries], [label for _, label in queries]),
    )


def create_index(run: BenchmarkRun, images: ImageSource, **options: Any) -> afield.Index:
    index = afield.Index(run.scratch / f"{next(_index_numbers)}.index", **options)
    index.update(images)
    return index


def compute_grocery_map(run: BenchmarkRun, index: afield.Index, **options: Any) -> float:
    return 100 * afield.evaluate(index, *split_grocery(run)[2], **options).map


def compute_gardens_recall(run: BenchmarkRun, index: afield.Index, **options: Any) -> float:
    def parse_frame_number(path: str) -> int:
        return int("".join(filter(str.isdigit, Path(path).stem)))

    hits = index.search(run.data / "gardens/night_right", 1, **options)
    offsets = [parse_frame_number(hit.query) - parse_frame_number(hit.path) for hit in hits]
    return 100 * float(np.mean(np.abs(offsets) <= MAX_FRAME_OFFSET))


def benchmark_gardens(run: BenchmarkRun) -> dict[str, float | str]:
    """Night frames query each day walk, with and without `verify`."""
    day_directory = run.data / "gardens/day_left"
    index = create_index(run, day_directory, backbone="places")
    run.add_row(case="places", recall_at_1=compute_gardens_recall(run, index))
    queries = list_labelled_files(run.data / "gardens/day_right")[0][::40]
    with run.use_empty_feature_cache(), afield.Index(index.path) as reopened:
        reopened.search(queries)
        plain, cold, cached = (
            float(np.median([time_call(reopened.search, query, verify=verify)[0] for query in queries]))
            for verify in (False, True, True)
        )
    recall = compute_gardens_recall(run, index, verify=True)
    run.add_row(case="places --verify", recall_at_1=recall, added_seconds=cold - plain, when_cached=cached)
    other_index = create_index(run, run.data / "gardens/day_right", backbone="places")

    def compute_no_match_fraction(directory: str) -> float:
        return float(np.mean([hit.match == "no match" for hit in index.search(run.data / directory, 1)]))

    return {
        "recall_at_1": recall,
        "verify_seconds": cold - plain,
        "chosen_backbone": create_index(run, day_directory).model.encoder.spec.name,
        "no_match_on_groceries": compute_no_match_fraction("grocery/catalogue"),
        "no_match_at_night": compute_no_match_fraction("gardens/night_right"),
        "day_right": compute_gardens_recall(run, other_index),
        "day_right_verified": compute_gardens_recall(run, other_index, verify=True),
    }


def benchmark_match(run: BenchmarkRun) -> dict[str, float]:
    """The `match` of each first hit, where half of Grocery's products and so half of the right answers are absent."""
    database, queries = split_grocery(run)[1], list_labelled_files(run.data / "grocery/test")[0]
    catalogue = list_labelled_files(run.data / "grocery/catalogue")[0]
    cases = {
        "grocery": (database, queries),
        "catalogue": (database, catalogue),
        "catalogue, none absent": (queries, catalogue),
    }
    individuals = [sorted(map(str, directory.iterdir())) for directory in sorted((run.data / "nyala").iterdir())]
    cases["nyala"] = (
        [path for paths in individuals for path in paths[:4]],
        [path for paths in individuals for path in paths[4:]],
    )
    for case, (indexed_paths, query_paths) in cases.items():
        if run.only in case:
            index = create_index(run, indexed_paths, backbone="objects")
            run.add_row(case=case, **_score_match_labels(index.search(query_paths, 1), "likely"))
    if run.only in "verified":
        index = create_index(run, database, backbone="objects")
        hits = index.search(queries[::4], 1, verify=True)
        run.add_row(case="verified", **_score_match_labels(hits, "verified"))
        run.add_row(case="likely or verified", **_score_match_labels(hits, "likely", "verified"))
    return {name: run.rows[0][name] for name in ("precision", "recall")}


def _score_match_labels(hits: list[Hit], *labels: str) -> dict[str, float]:
    is_right = np.array([Path(hit.query).parent.name == Path(hit.path).parent.name for hit in hits])
    is_flagged = np.array([hit.match in labels for hit in hits])
    return {
        "right": 100 * float(is_right.mean()),
        "flagged": int(is_flagged.sum()),
        "precision": 100 * float(is_right[is_flagged].sum() / max(1, is_flagged.sum())),
        "recall": 100 * float(is_flagged[is_right].mean()),
    }


def benchmark_oxford_paris(run: BenchmarkRun) -> None:
    """Every `DIR/SET/gnd_SET.pkl` or `DIR/SET/gt/`, with its images in `DIR/SET/jpg/`."""
    ground_truths = sorted([*run.data.glob("*/gnd_*.pkl"), *run.data.glob("*/gt")])
    if not ground_truths:
        raise SystemExit(f"No Oxford or Paris ground truth under {run.data}: see docs/benchmarks.md.")
    for ground_truth in ground_truths:
        index = create_index(run, ground_truth.parent / "jpg", backbone="places")
        for protocol in ("easy", "medium", "hard") if ground_truth.suffix else ("medium",):
            maps = {
                f"map{' --expand' * expand}": 100
                * afield.evaluate(index, ground_truth, protocol=protocol, expand=expand).map
                for expand in (False, True)
            }
            run.add_row(data=ground_truth.parent.name, protocol=protocol if ground_truth.suffix else "original", **maps)
