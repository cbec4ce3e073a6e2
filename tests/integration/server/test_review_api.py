"""Labels, groups and fitting again, over HTTP."""

import shutil

import pytest

import afield
from afield.data.sources import read_labelled
from afield.server.image_ids import compute_image_id
from tests.support.servers import serve_in_thread, start_server


def set_labels(client, directory, labels):
    edit = {"labels": {compute_image_id(str(directory / name)): label for name, label in labels.items()}}
    return client.patch("api/models/0/labels", json=edit)


def list_models(client):
    return [(model["name"], model["latest"]) for model in client.get("api/contents").json()["models"]]


def test_labels_survive_a_kill_in_a_list_that_fit_reads(model_directory, photo_directory, tmp_path):
    labels = {"coins-0.jpg": "=1+1", "coins-1.jpg": '<b>a, "b"</b>', "tissue-0.jpg": "007", "cat-0.jpg": "cat"}
    with start_server(model_directory, "--images", photo_directory) as (client, process):
        set_labels(client, photo_directory, labels).raise_for_status()
        process.kill()
    stored = read_labelled(tmp_path / "model-review/labels.csv")
    assert stored.labels == list(labels.values())
    assert all((photo_directory / name).samefile(path) for name, path in zip(labels, stored.images.items))
    assert ",'=1+1" in (tmp_path / "model-review/labels.csv").read_text("utf-8")
    with serve_in_thread(model_directory, images=photo_directory) as client:
        assert list(client.get("api/models/0/labels").json()["labels"].values()) == list(labels.values())


def test_invalid_edits_store_nothing(review_server, photo_directory, tmp_path):
    for label in "Unknown", " ", "two\nlines", "x" * 201:
        response = set_labels(review_server, photo_directory, {"cat-0.jpg": "cat", "cat-1.jpg": label})
        assert response.status_code == 422
    assert set_labels(review_server, tmp_path, {"absent.jpg": "cat"}).status_code == 404
    assert review_server.post("api/models/0/refit", json={"names": {"99": "cat"}}).status_code == 422
    assert "no labels" in review_server.post("api/models/0/fit").json()["detail"]
    assert not (tmp_path / "model-review/labels.csv").exists()


def test_a_label_takes_the_spelling_of_an_earlier_one(review_server, photo_directory, read_labels):
    set_labels(review_server, photo_directory, {"coins-0.jpg": "Café", "cat-0.jpg": " CAT "})
    set_labels(review_server, photo_directory, {"coins-1.jpg": "cafe\u0301"})
    assert read_labels() == {"coins-0.jpg": "Café", "cat-0.jpg": "cat", "coins-1.jpg": "Café"}
    set_labels(review_server, photo_directory, {"coins-0.jpg": "café", "coins-1.jpg": "café"})  # renames the class
    assert set(read_labels().values()) == {"café", "cat"}


def test_odd_file_names_and_archives_can_be_labelled(model_directory, photo_directory, tmp_path):
    names = ["=sum.jpg", " a, 'b'.jpg", "caf\udce9.jpg", "<b>.jpg"]
    for index, name in enumerate(names):
        (photo_directory / f"cat-{index}.jpg").rename(photo_directory / name)
    archive = shutil.make_archive(tmp_path / "archive", "zip", photo_directory, "cat-5.jpg")
    with serve_in_thread(model_directory, images=[photo_directory, archive], exclude=["*-[0-4].jpg"]) as client:
        client.get("api/models/0/groups")
        table = client.get("api/models/0/review/images").json()
        assert len(table["image"]) == len(names) + 7 + 1
        assert {"caf?.jpg", "<b>.jpg"} < set(table["name"])
        expected = dict.fromkeys(table["image"], "NA")
        client.patch("api/models/0/labels", json={"labels": expected}).raise_for_status()
    assert read_labelled(tmp_path / "model-review/labels.csv").labels == ["NA"] * len(expected)
    with serve_in_thread(model_directory) as client:
        assert client.get("api/models/0/labels").json()["labels"] == expected
        assert client.get(f"api/images/{table['image'][-1]}/details").json()["path"].endswith("archive.zip/cat-5.jpg")


def test_versions_follow_the_models_on_disk(model_directory, photo_directory, tmp_path, classifier):
    (tmp_path / "model-2").mkdir()  # the user's own
    with serve_in_thread(model_directory, images=photo_directory) as client:
        group = client.get("api/models/0/groups").json()[0]
        request = {"names": {group["group"]: "new"}}
        assert client.post("api/models/0/refit", json=request).json() == {"model": 1, "name": "model-3"}
        version = afield.load(tmp_path / "model-3")
        assert version.classes == sorted([*classifier.classes, "new"])
        version.threshold = 0.37
        version.save(tmp_path / "model-3")
        assert client.post("api/models/1/refit", json={}).json()["name"] == "model-4"
        assert afield.load(tmp_path / "model-4").threshold == pytest.approx(0.37)
    assert not any((tmp_path / "model-2").iterdir())

    with serve_in_thread(tmp_path / "model-3") as client:
        assert list_models(client) == [("model-3", 2), ("model", 2), ("model-4", 2)]
        assert len(client.get("api/models/0/labels").json()["labels"]) == group["size"]
        shutil.rmtree(tmp_path / "model-4")
        assert list_models(client)[0] == ("model-3", 0)
    version.save(model_directory)  # the user has fitted the base model again, so its versions are outdated
    with serve_in_thread(model_directory) as client:
        assert list_models(client) == [("model", 0)]
