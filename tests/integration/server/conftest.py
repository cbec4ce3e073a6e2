import csv
import os
import shutil

import pytest

from tests.support.browsers import CHROMIUM, DESKTOP, PHONE, launch_browser
from tests.support.servers import serve_in_thread


@pytest.fixture(scope="package")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with launch_browser() as launched:
        yield launched


def _open_page(browser, device):
    """Yield a page, and then assert that it had no script error and made no request to another origin."""
    problems = []

    def check_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "blob:", "data:", "file:")):
            problems.append(request.url)

    with browser.new_context(**device) as context:
        context.on("weberror", lambda error: problems.append(error.error.stack))
        context.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        context.on("request", check_request)
        yield context.new_page()
    assert not problems


@pytest.fixture
def page(browser):
    yield from _open_page(browser, DESKTOP)


@pytest.fixture
def phone(browser):
    yield from _open_page(browser, PHONE)


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory, classifier, index_file):
    """A model and an index, for tests that change neither."""
    with serve_in_thread(classifier.save(tmp_path_factory.mktemp("served") / "model"), index_file) as client:
        yield client


@pytest.fixture
def model_directory(tmp_path, classifier):
    return classifier.save(tmp_path / "model")


@pytest.fixture
def photo_directory(tmp_path, sample_directory):
    """A flat copy of the sample's photos, with names such as `coins-0.jpg`."""
    (tmp_path / "photos").mkdir()
    for photo in (sample_directory / "photos").glob("*/*.jpg"):
        shutil.copy(photo, tmp_path / "photos" / f"{photo.parent.name}-{photo.name}")
    return tmp_path / "photos"


@pytest.fixture
def review_server(model_directory, photo_directory):
    with serve_in_thread(model_directory, images=photo_directory) as client:
        yield client


@pytest.fixture
def read_labels(tmp_path):
    """Read the review's labels from disk, by file name."""

    def read():
        with open(tmp_path / "model-review/labels.csv", encoding="utf-8-sig", newline="") as file:
            return {os.path.basename(row["path"]): row["label"] for row in csv.DictReader(file)}

    return read
