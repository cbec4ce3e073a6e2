"""Embedding on a Ray cluster. Workers read the files themselves, so all of them must see the same paths."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from itertools import batched
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np

from afield.common.errors import AfieldError, UnreadableImageError
from afield.data.sources import ImageInput
from afield.inference.embedder import Embedder
from afield.inference.embeddings import Embedding, EmbeddingResult

BATCH_SIZE = 64
MAX_WORKER_CORES = 4


class EmbeddingWorker:
    """Computes embeddings and writes nothing, so that a retried task has no side effect."""

    def __init__(self, embedder: Embedder, core_count: int) -> None:
        os.environ["AFIELD_THREADS"] = str(core_count)
        self.embedder = embedder

    def __call__(self, batch: dict[str, np.ndarray]) -> Any:
        import pyarrow

        paths = [os.fsdecode(path) for path in batch["path"]]
        results = self.embedder.stream_embeddings(paths, use_cache=False)
        return pyarrow.Table.from_pylist([_serialize_result(result) for result in results])


def stream_on_cluster(
    embedder: Embedder, images: Sequence[ImageInput], address: str, device: str
) -> Iterator[EmbeddingResult]:
    """Yield what `embedder.stream_embeddings(images)` would, computed at `address`, on GPUs unless `device` is cpu."""
    if not all(isinstance(image, str) for image in images):
        raise AfieldError("A Ray cluster takes files, not images in memory.")
    with _connect_to_cluster(address) as ray:
        import pyarrow

        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        resources = ray.cluster_resources()
        gpu_count = 0 if device == "cpu" else int(resources.get("GPU", 0))
        smallest_node = min(int(cores) for node in ray.nodes() if (cores := node["Resources"].get("CPU")))
        core_count = max(1, min(MAX_WORKER_CORES, smallest_node // 2, int(resources["CPU"]) // max(gpu_count, 1)))
        paths = (os.fsencode(os.path.abspath(str(image))) for image in images)
        blocks = [pyarrow.table({"path": list(batch)}) for batch in batched(paths, BATCH_SIZE, strict=False)]
        results = ray.data.from_arrow(blocks).map_batches(
            EmbeddingWorker,
            fn_constructor_args=(embedder, core_count),
            batch_size=BATCH_SIZE,
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=gpu_count or int(resources["CPU"]) // core_count),
            num_cpus=core_count,
            num_gpus=min(gpu_count, 1),
        )
        yield from map(_deserialize_result, results.iter_rows())


def _serialize_result(result: EmbeddingResult) -> dict[str, bytes | str]:
    if isinstance(result, UnreadableImageError):
        return {"digest": b"", "vector": b"", "widths": b"", "error": str(result)}
    widths = np.array(result.encoder_widths, np.int64).tobytes()
    return {"digest": result.digest, "vector": result.vector.tobytes(), "widths": widths, "error": ""}


def _deserialize_result(row: dict[str, Any]) -> EmbeddingResult:
    if not row["digest"]:
        return UnreadableImageError(row["error"])
    widths = tuple(np.frombuffer(row["widths"], np.int64).tolist())
    return Embedding(row["digest"], np.frombuffer(row["vector"], np.float32), widths)


@contextmanager
def _connect_to_cluster(address: str) -> Iterator[ModuleType]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on every system, this makes Ray listen on loopback only
    try:
        import ray
        import ray.data
    except ImportError as error:
        raise AfieldError("--ray needs the ray extra: install afield[ray].") from error
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    owns_connection = not ray.is_initialized()
    if owns_connection:
        try:
            # Ray's API server queries the cloud providers' metadata services, even with usage statistics and the
            # dashboard disabled. No setting prevents that, and embedding does not need the server.
            with redirect_stdout(sys.stderr), patch("ray._private.node.Node.start_api_server"):
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise AfieldError(f"Could not reach a Ray cluster at {address}: {error}") from error
    try:
        yield ray
    finally:
        if owns_connection:
            ray.shutdown()
