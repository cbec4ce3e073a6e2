"""Search for small objects in clutter and search by text: accuracy, and the cost of regions."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median

import numpy as np

import afield
from afield.algorithms.metrics import compute_average_precision
from afield.common.vectors import l2_normalize
from afield.retrieval.hits import Hit
from afield.storage.index_store import RegionRecords
from benchmarks.harness import BenchmarkRun, time_call, time_process
from benchmarks.retrieval import create_index
from tests.support.processes import AFIELD

MIN_IOU = 0.5
TIMED_SCENE_COUNT = 16
LARGE_IMAGE_COUNT = 10_000


def benchmark_regions(run: BenchmarkRun) -> dict[str, float]:
    """One reference crop of each class queries the scenes of `logos` and of `cards`."""
    for name in (name for name in ("logos", "cards") if run.only in name):
        annotations = json.loads((run.data / name / "boxes.json").read_bytes())
        index = create_index(run, run.data / name / "scenes", regions=True)
        hits = index.search(sorted(run.data.glob(f"{name}/references/*/*")), len(annotations))
        run.add_row(case=name, **score_region_hits(hits, annotations))
    return {f"{row['case']}_map": row["map"] for row in run.rows} | {
        "box_accuracy": fmean(row["box_accuracy"] for row in run.rows)
    }


def score_region_hits(hits: Sequence[Hit], annotations: dict[str, list[dict]]) -> dict[str, float]:
    """A scene is relevant if it holds the query's class, and located if the hit's box overlaps one of that class."""
    average_precisions, box_accuracies, flagged_counts = [], [], np.zeros((2, 2), int)
    for query, query_hits in _group_by_query(hits).items():
        boxes = {
            scene: [entry["box"] for entry in entries if entry["label"] == Path(query).parent.name]
            for scene, entries in annotations.items()
        }
        if not (relevant := [hit for hit in query_hits if boxes[Path(hit.path).name]]):
            continue
        average_precisions.append(compute_average_precision([hit.rank - 1 for hit in relevant], len(relevant)))
        overlaps = [
            max(compute_iou(hit.box or (0, 0, 0, 0), box) for box in boxes[Path(hit.path).name]) for hit in relevant
        ]
        box_accuracies.append(fmean(overlap >= MIN_IOU for overlap in overlaps))
        for hit in query_hits:
            flagged_counts[int(bool(boxes[Path(hit.path).name])), int(hit.match != "no match")] += 1
    return {
        "map": 100 * fmean(average_precisions),
        "box_accuracy": 100 * fmean(box_accuracies),
        "likely_precision": 100 * float(flagged_counts[1, 1] / max(1, flagged_counts[:, 1].sum())),
        "likely_recall": 100 * float(flagged_counts[1, 1] / flagged_counts[1].sum()),
    }


def compute_iou(first: Sequence[float], second: Sequence[float]) -> float:
    boxes = np.array([first, second], float)
    intersection = (boxes[:, 2:].min(0) - boxes[:, :2].max(0)).clip(0).prod()
    return float(intersection / ((boxes[:, 2:] - boxes[:, :2]).prod(1).sum() - intersection))


def benchmark_text(run: BenchmarkRun) -> dict[str, float]:
    """Each photo's first caption queries all photos of `captions`."""
    captions = {
        name: texts[0] for name, texts in json.loads((run.data / "captions/captions.json").read_bytes()).items()
    }
    index = create_index(run, run.data / "captions/photos", backbone="objects")
    hits = index.search(text=list(dict.fromkeys(captions.values())), k=5)
    ranks = {(hit.query, Path(hit.path).name): hit.rank for hit in hits}
    true_ranks = [ranks.get((text, name), np.inf) for name, text in captions.items()]
    return run.add_row(**{f"recall_at_{k}": 100 * fmean(rank <= k for rank in true_ranks) for k in (1, 5)})


def benchmark_regions_speed(run: BenchmarkRun) -> dict[str, float]:
    """The cost of indexing with regions against without, and a warm query on a large index with regions."""
    scenes, references = (sorted(run.data.glob(f"logos/{pattern}")) for pattern in ("scenes/*", "references/*/*"))
    seconds = {}
    for regions in False, True:
        with run.use_empty_feature_cache():
            index = create_index(run, scenes[:2], backbone="objects", regions=regions)  # loads the networks
            seconds[regions] = time_call(index.update, scenes[2 : 2 + TIMED_SCENE_COUNT])[0] / TIMED_SCENE_COUNT
        run.add_row(case="index --regions" if regions else "index", seconds=seconds[regions])
    _fill_with_mixtures(index, LARGE_IMAGE_COUNT)
    index.search(references[0], cached=False)
    query_seconds = median(time_call(index.search, query, cached=False)[0] for query in references[1:8])
    run.add_row(case="warm query", seconds=query_seconds, images=len(index), megabytes=index.path.stat().st_size / 1e6)
    with run.use_empty_feature_cache():
        process = time_process(*AFIELD, "search", index.path, references[8])
    run.add_row(case="afield search, whole process", seconds=process.seconds, peak_mb=process.peak_mb)
    return {"cost_ratio": seconds[True] / seconds[False], "query_seconds": query_seconds}


def _fill_with_mixtures(index: afield.Index, image_count: int) -> None:
    """Add mixtures of the indexed images' features, since embedding that many images takes hours."""
    store, generator = index.store, np.random.default_rng(0)
    image_ids = store.catalog.list_image_ids()
    tiles, regions = (table.read_vectors(image_ids).vectors for table in (store.tiles, store.regions))
    patches = np.stack([stored.values for stored in store.read_patches(image_ids).values()])
    store.mark_unfinished()
    root = store.catalog.get_or_create_root("", "names")
    for numbers in np.array_split(np.arange(len(image_ids), image_count), image_count // 200):
        weights = generator.dirichlet(np.full(len(image_ids), 0.2), len(numbers)).astype(np.float32)
        mixed_tiles, mixed_regions = (l2_normalize(np.tensordot(weights, vectors, 1)) for vectors in (tiles, regions))
        records = RegionRecords(mixed_tiles, mixed_regions, patches[weights.argmax(1)], [(500, 375)] * len(numbers))
        files, digests = [(str(number), (0, 0, 0)) for number in numbers], [generator.bytes(16) for _ in numbers]
        store.add_images(root, files, digests, mixed_tiles[:, 0], records)
    store.finish_update()


def _group_by_query(hits: Sequence[Hit]) -> dict[str, list[Hit]]:
    groups = defaultdict(list)
    for hit in hits:
        groups[hit.query].append(hit)
    return groups
