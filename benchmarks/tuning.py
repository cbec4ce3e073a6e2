"""Accuracy and cost of `tune`."""

from collections import defaultdict
from pathlib import Path

import numpy as np

import afield
from afield.algorithms.metrics import compute_average_precision
from afield.data import samples
from afield.data.decoding import decode_image
from benchmarks.harness import BenchmarkRun, list_labelled_files, time_call
from benchmarks.retrieval import compute_grocery_map, create_index, split_grocery

GALLERY_PHOTO_COUNT = 4  # of each individual
VIEW_COUNT = 10


def benchmark_grocery_search(run: BenchmarkRun) -> dict[str, float | str]:
    """Tune without labels on half of the products, and search among the other half."""
    photos, database, _ = split_grocery(run)
    afield.show_messages()
    run.add_row(case="untuned", map=compute_grocery_map(run, create_index(run, database, backbone="objects")))
    with run.use_empty_feature_cache():
        seconds, model = time_call(afield.tune, photos)
    whitened = afield.tune(photos, steps=0)
    run.add_row(case="tune --steps 0", map=compute_grocery_map(run, create_index(run, database, model=whitened)))
    row = run.add_row(
        case="tune", map=compute_grocery_map(run, create_index(run, database, model=model)), seconds=seconds
    )
    is_true_pair = [Path(str(pair.first)).parent.name == Path(str(pair.second)).parent.name for pair in model.pairs]
    return {
        "map": row["map"],
        "tune_seconds": seconds,
        "pairs": len(model.pairs),
        "pair_precision": 100 * float(np.mean(is_true_pair)),
        "backbone": model.encoder.spec.name,
    }


def benchmark_individuals(run: BenchmarkRun) -> dict[str, float]:
    """Tune on the first 4 photos of each nyala. The other 4 query those."""
    paths_by_label = defaultdict(list)
    for path, label in zip(*list_labelled_files(run.data / "nyala")):
        paths_by_label[label].append(path)
    gallery = [path for paths in paths_by_label.values() for path in paths[:GALLERY_PHOTO_COUNT]]
    queries = [path for paths in paths_by_label.values() for path in paths[GALLERY_PHOTO_COUNT:]]

    def compute_map(model: afield.SearchModel | None) -> float:
        ranks = defaultdict(list)
        for hit in create_index(run, gallery, model=model).search(queries, len(gallery)):
            if Path(hit.path).parent == Path(hit.query).parent:
                ranks[hit.query].append(hit.rank - 1)
        return 100 * float(np.mean([compute_average_precision(ranks[query], GALLERY_PHOTO_COUNT) for query in queries]))

    afield.show_messages()
    untuned = run.add_row(case="untuned", map=compute_map(None))
    labels = [Path(path).parent.name for path in gallery]
    cases = {
        "tune --steps 0": lambda: afield.tune(gallery + queries, steps=0),
        "tune --labelled": lambda: afield.tune(gallery, labels=labels),
    }
    for case, tune_model in cases.items():
        if run.only in case:
            stages = (model := tune_model()).record["stages"]
            reported_gain = next(stage["proxy"] for stage in stages if stage["kept"]) - stages[0]["proxy"]
            run.add_row(case=case, map=compute_map(model), reported_gain=100 * reported_gain)
    return {"untuned_map": untuned["map"], "map": run.rows[-1]["map"]}


def benchmark_tune_scale(run: BenchmarkRun) -> dict[str, float]:
    """Time `tune` on the Grocery tuning photos, and on ten augmented views of each."""
    photos, generator = split_grocery(run)[0], np.random.default_rng(0)
    (view_directory := run.scratch / "views").mkdir()
    for index, path in enumerate(photos * VIEW_COUNT):
        samples.create_random_view(decode_image(path), generator).save(view_directory / f"{index}.jpg")
    for images, image_count in (photos, len(photos)), (view_directory, VIEW_COUNT * len(photos)):
        with run.use_empty_feature_cache():
            run.add_row(images=image_count, seconds=time_call(afield.tune, images, backbone="objects")[0])
    return {"cost_ratio": run.rows[1]["seconds"] / run.rows[0]["seconds"]}
