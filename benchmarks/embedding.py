"""Embedding throughput from files, and the latency of whole processes."""

import sys
from typing import Any

import numpy as np

import afield
from afield.algorithms.metrics import compute_average_precision
from afield.backbones.registry import DINOV2_SMALL
from afield.data import samples
from benchmarks import baselines
from benchmarks.harness import BenchmarkRun, list_labelled_files, time_call, time_process
from benchmarks.retrieval import RESNET, split_grocery
from tests.support.processes import AFIELD

PLACES_SIDE = 294  # of a square image in `places`


def _time_afield(run: BenchmarkRun, files: list[str], **options: Any) -> tuple[float, np.ndarray]:
    """Images per second with a cold feature cache, once the network is loaded."""
    with run.use_empty_feature_cache():
        model = afield.SearchModel.of(**options)
        afield.embed([samples.load_photo(name) for name in ("cat", "coffee")], model)
        seconds, result = time_call(afield.embed, files, model)
    return len(files) / seconds, result.vectors


def _time_baseline(loop: baselines.EmbedFunction, files: list[str]) -> tuple[float, np.ndarray]:
    loop(files[:16])
    seconds, vectors = time_call(loop, files)
    return len(files) / seconds, vectors


def benchmark_embed_speed(run: BenchmarkRun) -> dict[str, float]:
    directories = (run.data / name for name in ("grocery/train", "office31/dslr", "pacs/cartoon"))
    files = list_labelled_files(*directories)[0][::13]
    siglip_rate = _time_baseline(baselines.create_siglip_loop(), files[::3])[0]
    dinov2_loop = baselines.create_timm_loop(DINOV2_SMALL, PLACES_SIDE, gem=True, img_size=PLACES_SIDE)
    dinov2_rate = _time_baseline(dinov2_loop, files[::3])[0]
    for backbone, baseline_rate in ("objects", siglip_rate), ("fast", siglip_rate), ("places", dinov2_rate):
        exact = afield.embed(files[::10], backbone=backbone, precision="float32").vectors
        rate, vectors = _time_afield(run, files, backbone=backbone)
        run.add_row(
            case=backbone,
            images_per_second=rate,
            plain_loop=baseline_rate,
            speedup=rate / baseline_rate,
            cosine_to_float32=float((vectors[::10] * exact).sum(1).mean()),
        )
    return dict(zip(("speedup", "fast_speedup", "places_speedup"), (row["speedup"] for row in run.rows)))


def benchmark_gem_speed(run: BenchmarkRun) -> dict[str, float]:
    _, database, (queries, truth) = split_grocery(run)
    classes = np.array([path.split("/")[-2] for path in database])
    results = {
        "plain loop": _time_baseline(baselines.create_timm_loop(RESNET, 224, gem=True), database + queries),
        "afield": _time_afield(run, database + queries, backbone=RESNET, pooling="gem"),
    }
    for case, (rate, vectors) in results.items():
        is_relevant = (
            classes[np.argsort(-vectors[len(database) :] @ vectors[: len(database)].T)] == np.array(truth)[:, None]
        )
        precisions = [compute_average_precision(np.flatnonzero(row), row.sum()) for row in is_relevant if row.any()]
        run.add_row(case=case, images_per_second=rate, map=100 * np.mean(precisions))
    return {
        "speedup": results["afield"][0] / results["plain loop"][0],
        "map_change": run.rows[1]["map"] - run.rows[0]["map"],
    }


def benchmark_startup(run: BenchmarkRun) -> dict[str, float]:
    """Whole processes, each on an image that the cache has not seen; and memory as the images grow tenfold."""
    grocery, model, index = run.data / "grocery", run.scratch / "model", run.scratch / "index"
    afield.fit(grocery / "catalogue", target=grocery / "test", output=model)
    afield.Index(index, backbone="objects").update(grocery / "test")
    images = list_labelled_files(run.data / "office31/webcam")[0]
    for name, arguments in ("predict", ["predict", model]), ("search", ["search", index]):
        with run.use_empty_feature_cache():
            results = [time_process(*AFIELD, *arguments, image) for image in images[:5]]
            traced = time_process(
                "sh",
                "-c",
                f'"$0" -X importtime -m afield {name} "$1" "$2" 2>&1',
                sys.executable,
                arguments[1],
                images[5],
            )[2]
        run.add_row(
            case=name,
            seconds=np.median([timing.seconds for timing in results]),
            peak_mb=results[0].peak_mb,
            imports_torch="| torch\n" in traced,
        )
    run.add_row(case="help", seconds=np.median([time_process(*AFIELD, "--help")[0] for _ in range(5)]))
    for image_count in 70, 700:
        with run.use_empty_feature_cache():
            run.add_row(
                case=f"predict {image_count}", peak_mb=time_process(*AFIELD, "predict", model, *images[:image_count])[1]
            )
    return {row["case"]: row["seconds"] for row in run.rows[:3]}
