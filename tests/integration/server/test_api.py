"""The documented routes and their guards."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from afield.common import limits
from afield.data.decoding import compute_digest
from afield.server.image_ids import compute_image_id
from afield.server.uploads import UploadLimits
from afield.storage.feature_cache import FeatureCache
from tests.support.images import write_random_image
from tests.support.servers import serve_in_thread

TOKEN = "a token of some length"


def list_operations(client):
    """Return the method and a path of every API route."""
    schema = client.get("openapi.json").json()["paths"]
    return [(method, path.format(model=0, index=0, id="0")) for path in schema for method in schema[path]]


def test_concurrent_requests_get_their_own_predictions(shared_server, sample_directory, classifier):
    expected = classifier.predict(sample_directory / "photos")
    bodies = [Path(prediction.path).read_bytes() for prediction in expected] + [b"not an image"]
    with ThreadPoolExecutor(16) as pool:
        *responses, failure = pool.map(lambda body: shared_server.post("api/models/0/predict", content=body), bodies)
    actual_scores = [response.json()["unknown_score"] for response in responses]
    assert actual_scores == pytest.approx([prediction.unknown_score for prediction in expected], abs=1e-3)
    assert (failure.status_code, "cannot be read" in failure.text) == (422, True)


def test_uploads_do_not_enter_the_feature_cache(shared_server, tmp_path, monkeypatch):
    stored_keys = []
    monkeypatch.setattr(FeatureCache, "put", lambda _self, key, _value: stored_keys.append(key))
    upload = write_random_image(tmp_path / "upload.png").read_bytes()
    for route in "models/0/predict", "indexes/0/search":
        assert shared_server.post(f"api/{route}", content=upload).status_code == 200
    assert not [key for key in stored_keys if key.startswith(compute_digest(upload))]


def test_only_served_images_can_be_fetched_and_only_by_id(shared_server, sample_directory, photo_directory):
    query = (sample_directory / "catalogue/cat/0.jpg").read_bytes()
    response = shared_server.post("api/indexes/0/search?k=2&verify=true", content=query)
    hit = response.json()[0]
    assert (hit["match"], len(hit["points"])) == ("verified", hit["inliers"])
    assert str(sample_directory) not in response.text
    assert shared_server.get(f"api/images/{hit['image']}").headers["content-type"] == "image/jpeg"
    served_path = str(sample_directory / "photos/cat/0.jpg")
    for image in served_path.replace("/", "%2F"), compute_image_id(str(photo_directory / "cat-0.jpg")):
        assert shared_server.get(f"api/images/{image}").status_code == 404


@pytest.mark.parametrize(
    "headers", [{"Host": "elsewhere.invalid"}, {"Origin": "http://elsewhere.invalid"}, {"Origin": "null"}]
)
def test_every_route_refuses_other_hosts_and_origins(shared_server, headers):
    operations = list_operations(shared_server)
    assert {("patch", "/api/models/0/labels"), ("post", "/api/models/0/fit")} < set(operations)
    assert {shared_server.request(*operation, headers=headers).status_code for operation in operations} == {403}


def test_every_route_needs_the_token(index_file):
    with serve_in_thread(index_file, token=TOKEN) as client:
        headers = {"Authorization": "Bearer wrong"}
        assert {client.request(*operation, headers=headers).status_code for operation in list_operations(client)} == {
            401
        }
        assert (
            client.get("api/contents", headers={"Authorization": f"Bearer {TOKEN}"}).json()["indexes"][0]["images"]
            == 42
        )


def test_uploads_without_a_declared_length_are_limited(shared_server):
    chunks = (bytes(2**20) for _ in range(limits.MAX_UPLOAD_BYTES // 2**20 + 1))
    assert shared_server.post("api/preview", content=chunks).status_code == 413


def start_stalled_upload(client):
    """Send the start of an upload, and return once the server has begun to read its body."""
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=60)
    connection.sendall(
        b"POST /api/preview HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\nExpect: 100-continue\r\n\r\n"
    )
    assert connection.recv(1024).startswith(b"HTTP/1.1 100")
    connection.sendall(bytes(1000))
    return connection


@pytest.mark.parametrize("timeout_name", ["idle_timeout", "total_timeout"])
def test_a_stalled_upload_times_out_and_frees_its_slot(index_file, timeout_name):
    upload_limits = UploadLimits(max_concurrent=1, **{"idle_timeout": 300, timeout_name: 0.5})
    with serve_in_thread(index_file, upload_limits=upload_limits) as client, start_stalled_upload(client) as stalled:
        assert client.post("api/preview", content=bytes(100_000)).status_code == 422  # it waited, and was then read
        assert stalled.makefile("rb").read().startswith(b"HTTP/1.1 408")


def test_concurrent_uploads_are_capped_and_small_requests_pass(index_file):
    upload_limits = UploadLimits(max_concurrent=2, idle_timeout=300, queue_timeout=0.1)
    with serve_in_thread(index_file, upload_limits=upload_limits) as client, ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(start_stalled_upload(client))
        assert client.post("api/preview", content=bytes(100_000)).status_code == 503
        assert client.post("api/preview", content=bytes(100)).status_code == 422


def test_requests_never_reach_opentelemetry(index_file, monkeypatch):
    """Auto-configuration would look up the exporters, and instrumentation would ask for the providers."""
    monkeypatch.setenv("FASTAPI_OTEL_AUTO_CONFIGURE", "true")
    calls = []
    monkeypatch.setattr("fastapi.telemetry._runtime._export_endpoint", calls.append)
    for function in "trace.get_tracer_provider", "metrics.get_meter_provider":
        monkeypatch.setattr(f"opentelemetry.{function}", lambda: calls.append("provider"))
    monkeypatch.setattr("fastapi.telemetry._asgi.get_logger_provider", lambda: calls.append("provider"))
    with serve_in_thread(index_file) as client:
        assert client.get("api/contents").status_code == 200
    assert not calls
