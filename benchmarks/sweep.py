"""Every command, its Python call and each route, on small and large inputs, beside a peer in the same run.

Each job starts with an empty feature cache. The backbones are compiled before any clock starts, since that happens
once on each machine.
"""

import itertools
import json
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx
import numpy as np

import afield
from afield.data import samples
from benchmarks.harness import BenchmarkRun, time_call, time_process
from benchmarks.peers import QUERY_TEXTS
from benchmarks.sweep_inputs import INPUTS, SweepInput, write_inputs
from benchmarks.sweep_jobs import PREREQUISITES, create_job
from tests.support.processes import AFIELD
from tests.support.servers import start_server

PEER = [sys.executable, "-m", "benchmarks.peers"]
PEER_SERVER = [sys.executable, "-m", "benchmarks.peer_server"]
REQUEST_COUNT = 10
SINGLE_REQUEST_ROUTES = "review", "groups", "refit"  # each is a whole job, and a repetition would find its result
POLL_SECONDS = 0.02

type Timings = Iterator[tuple[str, dict[str, float]]]


def benchmark_sweep(run: BenchmarkRun) -> dict[str, float]:
    """`--only` takes a regular expression for names such as `2,000 thumbnails: fit` and `10 thumbnails: routes`."""
    for inputs in INPUTS:
        selected = {job for job in inputs.jobs if re.search(run.only, f"{inputs.name}: {job}")}
        jobs = [job for job in inputs.jobs if job in selected or job in map(PREREQUISITES.get, selected)]
        has_routes = inputs.routes and re.search(run.only, f"{inputs.name}: routes")
        if jobs or has_routes:
            _warm_up(run, inputs, jobs)
            write_inputs(inputs, run.data, directory := run.scratch / inputs.name)
            route_timings = _time_routes(run, inputs, directory) if has_routes else ()
            for case, timing in itertools.chain(_time_jobs(run, inputs, directory, jobs), route_timings):
                run.add_row(input=inputs.name, case=case, **timing, speedup=timing["peer_seconds"] / timing["seconds"])
    return {"worst_speedup": min(row["speedup"] for row in run.rows)}


def _warm_up(run: BenchmarkRun, inputs: SweepInput, jobs: Sequence[str]) -> None:
    """Run `jobs` on other, few images, which compiles their networks and imports their libraries."""
    directory = run.scratch / f"warm-up {inputs.name}"
    counts = {"image_count": min(inputs.image_count, 32), "class_count": min(inputs.class_count, 4)}
    write_inputs(replace(inputs, image_size=(320, 240), **counts), run.data, directory)
    if not inputs.resnet_size:  # `index` selects this backbone for some samples
        afield.embed(samples.load_photo("cat"), backbone="places")
    for job in jobs:
        create_job(job, inputs, directory, directory / "outputs").call()


def _time_jobs(run: BenchmarkRun, inputs: SweepInput, directory: Path, jobs: Sequence[str]) -> Timings:
    """A command is a whole process. A call has its libraries imported, and the peer's also has its network loaded."""
    for job in jobs:
        with run.use_empty_feature_cache():
            command = time_process(*AFIELD, *create_job(job, inputs, directory, directory / "commands").arguments)
        with run.use_empty_feature_cache():
            call_seconds = time_call(create_job(job, inputs, directory, directory / "calls").call)[0]
        peer = time_process(*PEER, job, directory, inputs.resnet_size)
        peer_times = json.loads(peer.output.splitlines()[-1])
        seconds = {"seconds": command.seconds, "peer_seconds": peer.seconds - peer_times["warm_up_seconds"]}
        yield f"command {job}", seconds | {"mb": command.peak_mb, "peer_mb": peer.peak_mb}
        yield f"call {job}", {"seconds": call_seconds, "peer_seconds": peer_times["call_seconds"]}


def _time_routes(run: BenchmarkRun, inputs: SweepInput, directory: Path) -> Timings:
    """The median of requests that are made one after the other."""
    photos, model, index = directory / "photos", directory / "served-model", directory / "served-index"
    afield.fit(directory / "source", target=photos, output=model, **inputs.backbone_options)
    afield.Index(index, **(inputs.backbone_options or {"backbone": "objects"})).update(photos)
    with (
        run.use_empty_feature_cache(),
        start_server(model, index) as (client, _),
        start_server(directory, inputs.resnet_size, *inputs.routes, program=PEER_SERVER) as (peer_client, _),
    ):
        requests = _create_requests(client, sorted(photos.glob("*/*"))[:REQUEST_COUNT])
        for route in inputs.routes:
            request_count = 1 if route in SINGLE_REQUEST_ROUTES else REQUEST_COUNT
            seconds, peer_seconds = (
                _measure_latency(requests[route], server, request_count) for server in (client, peer_client)
            )
            yield f"route {route}", {"seconds": seconds, "peer_seconds": peer_seconds}


def _create_requests(client: httpx.Client, files: Sequence[Path]) -> dict[str, Callable[[httpx.Client, int], Any]]:
    """Return a function of the server and the request's index for each route."""
    uploads = [file.read_bytes() for file in files]
    image_ids = [hit["image"] for hit in client.post("api/indexes/0/search", content=uploads[0]).json()]

    def run_review(server: httpx.Client, _: int) -> httpx.Response:
        while (response := server.get("api/models/0/review")).json()["analysis"]["state"] == "running":
            time.sleep(POLL_SECONDS)
        assert response.json()["analysis"]["state"] == "done", response.text
        return response

    return {
        "predict": lambda server, index: server.post("api/models/0/predict", content=uploads[index]),
        "search": lambda server, index: server.post("api/indexes/0/search", content=uploads[index]),
        "search_text": lambda server, index: server.post("api/indexes/0/search", params={"text": QUERY_TEXTS[index]}),
        "preview": lambda server, index: server.post("api/preview", content=uploads[index]),
        "images": lambda server, index: server.get(f"api/images/{image_ids[index]}"),
        "contents": lambda server, _: server.get("api/contents"),
        "review": run_review,
        "review_images": lambda server, _: server.get("api/models/0/review/images"),
        "groups": lambda server, _: server.get("api/models/0/groups"),
        "labels": lambda server, index: server.patch("api/models/0/labels", json={"labels": {image_ids[index]: "a"}}),
        "refit": lambda server, _: server.post("api/models/0/refit", json={"names": {}}),
    }


def _measure_latency(request: Callable[[httpx.Client, int], Any], server: httpx.Client, request_count: int) -> float:
    timings = [time_call(request, server, index) for index in range(request_count)]
    for _, response in timings:
        response.raise_for_status()
    return float(np.median([seconds for seconds, _ in timings]))
