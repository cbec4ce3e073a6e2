"""Search of an index without regions."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from afield import AfieldError, Index
from afield.common.vectors import l2_normalize
from afield.data import samples
from afield.storage import vector_index
from tests.support.images import write_image_tree


def test_hits_are_real_and_the_query_is_first(index_file, sample_directory):
    query = min((sample_directory / "photos/cat").iterdir())
    hits = Index(index_file).search(query, k=1000)
    assert [hit.rank for hit in hits] == list(range(1, len(Index(index_file)) + 1))
    assert (hits[0].path, hits[0].score, hits[0].box) == (str(query), pytest.approx(1, abs=1e-3), None)


@pytest.mark.parametrize("options", [{}, {"expand": True}, {"verify": True}])
def test_order_does_not_depend_on_k(index_file, sample_directory, options):
    few, many = (Index(index_file).search(sample_directory / "catalogue/cat/0.jpg", k, **options) for k in (5, 25))
    assert few == many[:5]
    assert {Path(hit.path).parent.name for hit in few} == {"cat"}


def test_under_can_be_repeated(tmp_path, search_model, invoke_cli):
    photos = write_image_tree(tmp_path / "photos", "a/1.png", "b/1.png", "c/1.png")
    shutil.copy(photos / "b/1.png", photos / "b2.png")
    (index := Index(tmp_path / "index", search_model)).update(photos)
    options = "--under", photos / "b", "--under", photos / "c", "--format", "jsonl"
    rows = map(json.loads, invoke_cli("search", index.path, photos / "a/1.png", *options).splitlines())
    assert sorted(row["path"] for row in rows) == [str(photos / "b/1.png"), str(photos / "c/1.png")]
    with pytest.raises(AfieldError, match=r"holds nothing under .*d\. Its roots"):
        index.search(photos / "a/1.png", under=[photos / "b", photos / "d"])


def test_box_selects_a_part_of_the_query(index_file):
    query = Image.new("RGB", (600, 200))
    query.paste(samples.load_photo("cat").resize((300, 200)))
    query.paste(samples.load_photo("coffee").resize((300, 200)), (300, 0))
    for box, name in ((0, 0, 300, 200), "cat"), ((300, 0, 900, 200), "coffee"):
        [hit] = Index(index_file).search(query, 1, box=box, verify=True)
        assert (Path(hit.path).parent.name, hit.match, hit.inliers > 30, hit.query_box) == (name, "verified", True, box)


def test_absent_object_is_no_match(index_file):
    query = samples.load_photo("handwriting")
    plain, verified = (Index(index_file).search(query, 5, verify=verify) for verify in (False, True))
    assert {hit.match for hit in plain + verified} == {"no match"}
    assert [hit.path for hit in plain] == [hit.path for hit in verified]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"box": (900, 900, 990, 990)}, r"box \(900, 900, 990, 990\) .* 40 × 30"),
        ({"box": (20, 0, 10, 10)}, "x1 < x2"),
        ({"box": (0, 0, float("nan"), 10)}, "x1 < x2"),
        ({"k": 0}, "at least 1"),
        ({"text": "cat"}, "either query images or a text"),
        ({"images": None}, "either query images or a text"),
        ({"images": None, "text": "cat"}, "--backbone objects"),
    ],
)
def test_invalid_query_is_refused(index_file, arguments, message):
    with pytest.raises(AfieldError, match=message):
        Index(index_file).search(**{"images": Image.new("RGB", (40, 30))} | arguments)


def test_codes_find_what_an_exact_scan_finds(tmp_path, search_model, monkeypatch):
    """The descriptors are all positive, as GeM's are, so their plain signs would be uninformative."""
    monkeypatch.setattr(vector_index, "MIN_ROWS_FOR_CODES", 3000)
    generator = np.random.default_rng(0)
    vectors = l2_normalize((5 + generator.normal(size=(10_020, 24)) @ generator.normal(size=(24, 512)) / 5).clip(0))
    index, queries = Index(tmp_path / "index", search_model), vectors[-20:]
    for start in range(0, 10_000, 2500):
        index.add_vectors([str(row) for row in range(start, start + 2500)], vectors[start : start + 2500])
    assert index.store.images.get_snapshot().codes
    expected = np.argsort(-queries @ vectors[:-20].astype(np.float16).astype(np.float32).T)[:, :10]
    for exact in False, True:
        actual = [[int(hit.path) for hit in hits] for hits in index.search_vectors(queries, exact=exact)]
        assert np.mean([len(set(rows) & set(expected_rows)) for rows, expected_rows in zip(actual, expected)]) >= 9.8
    index.add_vectors([str(expected[0, 0])], queries[1:2])
    first, second = index.search_vectors(queries[:2], 1)
    assert (first[0].path, second[0].path) == (str(expected[0, 1]), str(expected[0, 0]))


@pytest.mark.parametrize("scoring_function", ["retrieval.duplicates.find_nearest", "storage.vector_index.select_top_k"])
def test_writer_can_commit_while_a_reader_computes(index_file, sample_directory, monkeypatch, scoring_function):
    def try_exclusive_lock(*_, **__):
        with closing(sqlite3.connect(index_file, timeout=0)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
        raise InterruptedError

    monkeypatch.setattr(f"afield.{scoring_function}", try_exclusive_lock)
    with pytest.raises(InterruptedError), Index(index_file) as index:
        index.search(sample_directory / "catalogue/cat", expand=True, under=sample_directory / "photos")
        index.duplicates()


def test_match_is_calibrated_on_the_collection(tmp_path, search_model):
    """Every image scores 0.9 or more. Only a query near one of them matches, with any options."""
    generator = np.random.default_rng(0)
    vectors = l2_normalize(4 + generator.normal(size=(101, 512)))
    (index := Index(tmp_path / "index", search_model)).add_vectors([str(row) for row in range(100)], vectors[:100])
    queries = np.stack([vectors[0] + 0.2 * vectors[100], vectors[100]])
    for expand in False, True:
        present, absent = index.search_vectors(queries, 3, expand=expand)
        assert [hit.match for hit in present + absent] == ["likely"] + ["no match"] * 5
        assert absent[-1].score > 0.9


def test_match_does_not_depend_on_the_scope(index_file, sample_directory):
    query = sample_directory / "catalogue/cat/0.jpg"
    scoped = Index(index_file).search(query, 3, under=sample_directory / "photos/cat")
    assert [(hit.path, hit.match) for hit in scoped] == [
        (hit.path, "likely") for hit in Index(index_file).search(query, 3)
    ]


def test_variant_in_other_colours_is_not_verified(tmp_path, search_model):
    """Swapping two channels keeps the keypoints. A change of exposure and white balance must not matter."""
    pixels = np.asarray(samples.load_photo("astronaut"))
    Image.fromarray(pixels).save(tmp_path / "product.png")
    (index := Index(tmp_path / "index", search_model)).update(tmp_path / "product.png")
    views = (pixels * [0.85, 0.8, 0.75]).astype(np.uint8), pixels[..., ::-1]
    same, variant = index.search([Image.fromarray(view).rotate(3) for view in views], verify=True)
    assert same.match == "verified"
    assert variant.match != "verified" and variant.inliers > 60
