"""Large indexes: query speed, following an unchanged directory, and kills."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import afield
from afield.common.vectors import l2_normalize
from benchmarks.baselines import TINY
from benchmarks.harness import BenchmarkRun, list_labelled_files, time_call, time_process
from tests.support.indexes import count_wrong_rows, write_tiny_images
from tests.support.processes import AFIELD

ROW_COUNT, QUERY_COUNT = 1_000_000, 100
QUERY_PROCESS = (
    "import afield, numpy, sys; i = afield.Index(sys.argv[1]); [i.search_vectors(q) for q in numpy.load(sys.argv[2])]"
)

type Search = Callable[[np.ndarray], Sequence[int]]


def _create_mixtures(real: np.ndarray, row_count: int, generator: np.random.Generator) -> np.ndarray:
    """Each row is a random mixture of three real descriptors, rounded to half precision as an index stores it."""
    rows = np.empty((row_count, real.shape[1]), np.float32)
    for chunk in np.array_split(rows, max(1, row_count // 10_000)):
        members, weights = (
            real[generator.integers(len(real), size=(len(chunk), 3))],
            generator.dirichlet([1, 1, 1], len(chunk)),
        )
        chunk[:] = l2_normalize(np.einsum("np,npd->nd", weights.astype(np.float32), members)).astype(np.float16)
    return rows


def _measure_search(search: Search, queries: np.ndarray, expected: np.ndarray) -> dict[str, float]:
    search(queries[0])
    seconds, results = zip(*(time_call(search, query) for query in queries))
    recall = np.mean([len(set(ids) & set(expected_ids)) / 10 for ids, expected_ids in zip(results, expected)])
    return {"milliseconds": 1000 * np.median(seconds), "recall": recall}


def _build_index(path: Path, backbone: str, vectors: np.ndarray) -> tuple[float, Search]:
    index = afield.Index(path, backbone=backbone)
    seconds, _ = time_call(index.add_vectors, [str(row) for row in range(len(vectors))], vectors)
    return seconds, lambda query: [int(hit.path) for hit in index.search_vectors(query)[0]]


def benchmark_search_speed(run: BenchmarkRun) -> dict[str, float]:
    import faiss

    generator, real = (
        np.random.default_rng(0),
        afield.embed([run.data / name for name in ("pacs", "office31", "grocery")]).vectors,
    )
    vectors, queries = _create_mixtures(real, ROW_COUNT, generator), _create_mixtures(real, QUERY_COUNT, generator)
    exact = faiss.knn(queries, vectors, 10, faiss.METRIC_INNER_PRODUCT)[1]
    peers = {"exact": ("Flat", ""), "IVF": ("IVF512,Flat", "nprobe=16"), "HNSW": ("HNSW32", "efSearch=128")}
    for case, (factory_string, setting) in peers.items():
        peer = faiss.index_factory(768, factory_string, faiss.METRIC_INNER_PRODUCT)
        build_seconds = time_call(peer.train, vectors[:30_000])[0] + time_call(peer.add, vectors)[0]
        faiss.ParameterSpace().set_index_parameters(peer, setting)
        figures = _measure_search(lambda query, peer=peer: peer.search(query[None], 10)[1][0], queries, exact)
        run.add_row(case=f"FAISS {case}", rows=ROW_COUNT, **figures, build_seconds=build_seconds)
    del peer
    build_seconds, search = _build_index(path := run.scratch / "million", "objects", vectors)
    np.save(run.scratch / "queries.npy", queries)
    peak = time_process(sys.executable, "-c", QUERY_PROCESS, path, run.scratch / "queries.npy")[1]
    afield_row = run.add_row(
        case="afield",
        rows=ROW_COUNT,
        **_measure_search(search, queries, exact),
        build_seconds=build_seconds,
        peak_mb=peak,
    )
    with run.use_empty_feature_cache():
        seconds, process_peak, _ = time_process(
            *AFIELD, "search", path, list_labelled_files(run.data / "gardens")[0][0]
        )
    run.add_row(case="afield search, whole process", rows=ROW_COUNT, milliseconds=1000 * seconds, peak_mb=process_peak)

    places = afield.embed([run.data / "gardens", run.data / "grocery"], backbone="places").vectors
    # Codes start at 20,000 rows, so mixtures fill the rest.
    for backbone, rows in ("objects", real), ("places", places):
        rows = generator.permutation(np.unique(rows.astype(np.float16), axis=0).astype(np.float32))
        base, real_queries = (
            np.vstack([rows[QUERY_COUNT:], _create_mixtures(rows[QUERY_COUNT:], 25_000 - len(rows), generator)]),
            rows[:QUERY_COUNT],
        )
        expected = faiss.knn(real_queries, l2_normalize(base), 10, faiss.METRIC_INNER_PRODUCT)[1]
        run.add_row(
            case=f"afield, real {backbone}",
            rows=len(base),
            **_measure_search(_build_index(run.scratch / backbone, backbone, base)[1], real_queries, expected),
        )
    return {
        "speedup": run.rows[0]["milliseconds"] / afield_row["milliseconds"],
        "recall": afield_row["recall"],
        "process_seconds": seconds,
    }


def benchmark_reindex(run: BenchmarkRun) -> dict[str, float]:
    """200,000 tiny files, of 20,000 distinct images."""
    write_tiny_images(directory := run.scratch / "files", 200_000, 20_000)
    with run.use_empty_feature_cache():
        for case in "first run", "unchanged":
            seconds, peak, _ = time_process(
                *AFIELD, "index", directory, "-o", run.scratch / "index", "--backbone", TINY, "--size", 16
            )
            run.add_row(case=case, seconds=seconds, peak_mb=peak)
    return {"seconds": seconds}


def benchmark_kills(run: BenchmarkRun) -> dict[str, float]:
    """Work lost is the time from the index's last write to the kill, or from the start where there was none."""
    write_tiny_images(directory := run.scratch / "files", 6000, 6000)
    index, generator, losses, total_wrong_count = run.scratch / "index", np.random.default_rng(0), [], 0
    command = [*AFIELD, "index", str(directory), "-o", str(index), "--backbone", TINY, "--size", "128"]
    afield.Index(run.scratch / "warm", backbone=TINY, size=128).update(directory / "0/0.png")
    while len(losses) < 100:
        with run.use_empty_feature_cache():
            start_time, writer = time.time(), subprocess.Popen(command, stderr=subprocess.DEVNULL)
            time.sleep(generator.uniform(0.3, 4))
            was_running, kill_time = writer.poll() is None, time.time()
            writer.kill()
            writer.wait()
        write_time = index.stat().st_mtime if index.exists() else 0
        file_count, wrong_count = count_wrong_rows(index, directory) if index.exists() else (0, 0)
        total_wrong_count += wrong_count
        losses += [kill_time - max(start_time, write_time)] * was_running
        if file_count == 6000:
            index.unlink()
    return run.add_row(kills=len(losses), wrong_rows=total_wrong_count, most_seconds_lost=max(losses))
