"""The server, the review page and the reports."""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import afield
from afield.api.demo import write_demo_sample
from benchmarks.harness import BenchmarkRun, list_labelled_files, time_call
from benchmarks.shipping import fit_amazon_to_webcam
from tests.support.backbones import SMALL_BACKBONE
from tests.support.browsers import DESKTOP, launch_browser
from tests.support.servers import start_server

LATENCY_REQUEST_COUNT = 30
CLIENT_COUNT = 16
LOAD_SECONDS = 60


def benchmark_serve(run: BenchmarkRun) -> dict[str, float]:
    """The latency and throughput of the predict route, against `predict` in Python."""
    fit_amazon_to_webcam(run)
    files = list_labelled_files(run.data / "office31/dslr")[0]
    uploads = [Path(file).read_bytes() for file in files]
    with run.use_empty_feature_cache():
        model = afield.load(run.scratch / "model")
        direct_seconds = np.median([time_call(model.predict, file)[0] for file in files[:LATENCY_REQUEST_COUNT]])
        batch_files = files[LATENCY_REQUEST_COUNT:]
        batch_speed = len(batch_files) / time_call(model.predict, batch_files)[0]
    with start_server(run.scratch / "model") as (client, process):

        def post_upload(index: int) -> int:
            return client.post("api/models/0/predict", content=uploads[index % len(uploads)]).status_code

        def post_until_deadline(client_index: int) -> list[int]:
            indices = itertools.count(client_index * LATENCY_REQUEST_COUNT)
            return list(map(post_upload, itertools.takewhile(lambda _: time.monotonic() < deadline, indices)))

        served_seconds = np.median([time_call(post_upload, index)[0] for index in range(LATENCY_REQUEST_COUNT)])
        deadline = time.monotonic() + LOAD_SECONDS
        with ThreadPoolExecutor(CLIENT_COUNT) as pool:
            results = pool.map(post_until_deadline, range(CLIENT_COUNT))
            time.sleep(10)
            early_megabytes = process.memory_info().rss / 1e6
            status_codes = list(itertools.chain.from_iterable(results))
        served_speed = len(status_codes) / (time.monotonic() - deadline + LOAD_SECONDS)
        final_megabytes = process.memory_info().rss / 1e6
    return run.add_row(
        added_ms=1000 * (served_seconds - direct_seconds),
        batch_speed=batch_speed,
        served_speed=served_speed,
        speed_ratio=served_speed / batch_speed,
        errors=len(status_codes) - status_codes.count(200),
        mb_at_10_s=early_megabytes,
        mb_at_60_s=final_megabytes,
    )


def benchmark_review(run: BenchmarkRun) -> dict[str, float]:
    """The review page in Chromium with 100,000 images, against the same page with 1,000.

    The files are links to the demo's photos, so their features are cached and the backbone does not run.
    """
    write_demo_sample(run.scratch)
    photos = sorted((run.scratch / "photos").glob("*/*.jpg"))
    model = afield.fit(run.scratch / "catalogue", target=photos, **SMALL_BACKBONE)
    for image_count in 1000, 100_000:
        (directory := run.scratch / f"images-{image_count}").mkdir()
        for index, photo in zip(range(image_count), itertools.cycle(photos)):
            os.link(photo, directory / f"{index:06}.jpg")
        figures = run.add_row(
            images=image_count, **_time_review(model.save(run.scratch / f"m{image_count}"), directory)
        )
    return figures


def _time_review(model_directory: Path, image_directory: Path) -> dict[str, float]:
    with start_server(model_directory, "--images", image_directory) as (client, process), launch_browser() as browser:
        page = browser.new_page(**DESKTOP)

        def update_review() -> None:
            client.post("api/models/0/review")
            while (job := client.get("api/models/0/review").json()["analysis"])["state"] == "running":
                time.sleep(0.05)
            assert job["state"] == "done", job

        def wait_for(condition: str) -> None:  # on every frame; the waits of locators back off to 500 ms
            page.wait_for_function(f"() => {condition}")

        def open_page() -> None:
            page.goto(str(client.base_url))
            wait_for("document.querySelector('.tile img')")

        def jump_to_end() -> None:
            page.keyboard.press("End")
            wait_for("document.querySelector('.tile.cursor:last-child img')")

        def filter_by_class() -> None:
            page.evaluate("location.hash = 'filter=class:cat'")
            wait_for("document.querySelector('.toolbar h2').textContent === 'cat'")

        def confirm_prediction() -> None:
            page.keyboard.press("c")
            wait_for("document.querySelector('.tile .tag')")

        seconds = {"first_analysis_s": time_call(update_review)[0], "rescan_s": time_call(update_review)[0]}
        page.goto(f"{client.base_url}openapi.json")  # starts the browser's processes
        seconds["open_s"] = time_call(open_page)[0]
        update_review()  # the rescan that opening the page started
        for name, action in ("end_s", jump_to_end), ("filter_s", filter_by_class), ("label_s", confirm_prediction):
            page.get_by_role("listbox").focus()
            seconds[name] = time_call(action)[0]
        return seconds | {"server_mb": process.memory_info().rss / 1e6}


def benchmark_report(run: BenchmarkRun) -> dict[str, float]:
    """The size of the reports for 19,982 images, which is PACS twice. A weak backbone fills the list of errors."""
    paths, labels = (column * 2 for column in list_labelled_files(run.data / "pacs"))
    source = [(path, label) for path, label in zip(*list_labelled_files(run.data / "pacs/photo")) if label < "horse"]
    model = afield.fit(*zip(*source), target=paths, **SMALL_BACKBONE)
    for case, subject in ("fit", model), ("evaluate", afield.evaluate(model, paths, labels)):
        seconds, file = time_call(afield.report, subject, run.scratch / f"{case}.html")
        run.add_row(case=case, images=len(paths), megabytes=file.stat().st_size / 1e6, seconds=seconds)
    return {"megabytes": max(row["megabytes"] for row in run.rows)}
