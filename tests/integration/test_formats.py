"""Every release must open what each format version stored, and give the results that were pinned with it.

`format-1/expected.json` holds the float32 results of commit d673fce on Python 3.11 with torch 2.13.
Never regenerate the fixtures of a released version: add a directory for a new one.
"""

import json
import shutil
from pathlib import Path

import pytest

import afield

FIXTURES = Path(__file__).parents[1] / "format-1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_bytes())
PRECISIONS = pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.002), ("auto", 0.08)])


@pytest.fixture
def fixtures(tmp_path):
    return shutil.copytree(FIXTURES, tmp_path / "format-1")


@PRECISIONS
@pytest.mark.parametrize("model_path", ["format-1/adapted", "format-1/osbp", "format-2/ensemble", "format-2/one-class"])
def test_classifier_gives_the_pinned_predictions(model_path, precision, tolerance):
    directory = FIXTURES.parent / model_path
    expected_by_name = json.loads((directory.parent / "expected.json").read_bytes())[directory.name]
    predictions = afield.load(directory, precision=precision).predict(FIXTURES / "photos", explain=2)
    assert [Path(prediction.path).name for prediction in predictions] == list(expected_by_name)
    for actual, expected in zip(predictions, expected_by_name.values()):
        assert actual.label == expected["label"]
        assert actual.unknown_score == pytest.approx(expected["unknown_score"], abs=tolerance)
        assert [example.similarity for example in actual.evidence] == pytest.approx(
            [similarity for _, similarity in expected["evidence"]], abs=tolerance
        )
        if precision == "float32" or expected["label"] != "unknown":
            assert actual.nearest_class == expected["nearest_class"]
            assert actual.confidence == pytest.approx(expected["confidence"], abs=tolerance)
            assert [example.label for example in actual.evidence] == [label for label, _ in expected["evidence"]]


@PRECISIONS
@pytest.mark.parametrize("exact", [False, True])
def test_index_gives_the_pinned_hits(fixtures, exact, precision, tolerance):
    index = afield.Index(fixtures / "photos.index", precision=precision)
    for query, expected in EXPECTED["photos.index"].items():
        hits = index.search(fixtures / "photos" / query, 4, exact=exact)
        assert (hits[0].path, hits[0].match) == (str(fixtures / "photos" / query), expected[0][2])
        assert {Path(hit.path).name: hit.score for hit in hits} == pytest.approx(
            {name: score for name, score, _ in expected}, abs=tolerance
        )


def test_index_needs_no_embedding_to_update(fixtures):
    index = afield.Index(fixtures / "photos.index", fixtures / "tuned")
    changes = index.update()
    assert (changes.unchanged, changes.embedded, len(index)) == (4, 0, 4)


@PRECISIONS
def test_tuned_model_gives_the_pinned_descriptors(fixtures, precision, tolerance):
    vectors = afield.embed(fixtures / "photos", fixtures / "tuned", precision=precision).vectors
    for actual, expected in zip(vectors, EXPECTED["tuned"].values(), strict=True):
        assert actual[: len(expected)].tolist() == pytest.approx(expected, abs=tolerance)
