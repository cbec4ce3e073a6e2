import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import afield
from afield import AfieldError
from afield.classification.refitting import refit_classifier
from afield.data.sources import UnlabelledImages
from afield.inference.embedder import Embedder
from tests.support.backbones import SMALL_BACKBONE


def list_files(directory):
    return sorted(map(str, directory.glob("*.jpg")))


@pytest.fixture(scope="module")
def integer_classifier(sample_directory):
    """Fitted on images in memory, with the labels 2 for cats and 10 for rockets."""
    paths = list_files(sample_directory / "catalogue/cat") + list_files(sample_directory / "catalogue/rocket")
    return afield.fit([Image.open(path) for path in paths], np.array([2, 2, 2, 10, 10, 10]), **SMALL_BACKBONE)


def test_prediction_is_independent_of_batch_and_input_type(sample_directory, classifier):
    expected = classifier.predict(sample_directory / "photos")[7]
    path = expected.path
    for image in path, Image.open(path), np.asarray(Image.open(path)), Path(path).read_bytes():
        [actual] = classifier.predict(image)
        assert actual.label == expected.label
        assert actual.unknown_score == pytest.approx(expected.unknown_score, abs=0.02)


def test_evidence_is_the_nearest_labelled_images(sample_directory, classifier):
    [prediction] = classifier.predict(sample_directory / "photos/cat/0.jpg", explain=3)
    assert [(Path(example.path).parent.name, example.label) for example in prediction.evidence] == [("cat", "cat")] * 3


def test_used_classifier_can_be_pickled(sample_directory, classifier):
    expected = classifier.predict(sample_directory / "photos/cat", explain=1)
    assert pickle.loads(pickle.dumps(classifier)).predict(sample_directory / "photos/cat", explain=1) == expected


def test_saved_paths_are_relative_to_the_model(tmp_path, sample_directory, classifier_directory):
    for path in classifier_directory.iterdir():
        assert bytes(sample_directory) not in path.read_bytes()
    for name in "model", "catalogue", "photos":
        shutil.copytree(sample_directory / name, tmp_path / name)
    moved = afield.load(tmp_path / "model")
    assert moved.target_sources == [str(tmp_path / "photos")]
    assert set(moved.examples.paths) == set(map(str, tmp_path.glob("catalogue/*/*.jpg")))
    assert afield.load(moved.save(tmp_path / "nested/copy")).examples.paths == moved.examples.paths


def test_goals_set_the_threshold(tmp_path, sample_directory, classifier_directory, invoke_cli):
    shutil.copytree(classifier_directory, copy := tmp_path / "model")
    invoke_cli("evaluate", copy, sample_directory / "photos", "--reject-known", 0.2, "--save")
    assert afield.evaluate(copy, sample_directory / "photos").os_star == pytest.approx(25 / 30)
    assert afield.evaluate(copy, sample_directory / "photos", accept_unknown=0.25).unk == pytest.approx(10 / 12)
    with pytest.raises(AfieldError, match="at least 99 known images"):
        afield.evaluate(copy, sample_directory / "photos", reject_known=0.01)


@pytest.mark.parametrize(
    "options", [{"threshold": 7}, {"threshold": np.nan}, {"reject_known": 5}, {"accept_unknown": 0}, {"verify": True}]
)
def test_invalid_options_are_refused_before_embedding(sample_directory, classifier, monkeypatch, options):
    monkeypatch.delattr(Embedder, "embed_images")
    with pytest.raises(AfieldError, match=f"^{next(iter(options))} "):
        afield.evaluate(classifier, sample_directory / "photos", **options)


def test_training_images_and_their_copies_are_excluded(tmp_path, sample_directory, classifier):
    shutil.copytree(sample_directory / "photos", tmp_path, dirs_exist_ok=True)
    cats = list_files(sample_directory / "catalogue/cat")
    shutil.copy(cats[0], tmp_path / "cat/renamed.jpg")
    shutil.copy(cats[0], tmp_path / "rocket/mislabelled.jpg")
    Image.open(cats[1]).save(tmp_path / "cat/converted.png")
    (image := Image.open(cats[2])).resize((image.width * 3 // 4, image.height * 3 // 4)).save(
        tmp_path / "cat/small.jpg"
    )
    result = afield.evaluate(classifier, tmp_path)
    assert sorted(Path(path).stem for path in result.excluded_paths) == ["converted", "mislabelled", "renamed", "small"]
    assert ("excluded_training_images", 4, None, None) in result.to_rows()
    assert result.recalls == afield.evaluate(classifier, sample_directory / "photos").recalls
    with pytest.raises(AfieldError, match="fitted on all 15 images"):
        afield.evaluate(classifier, sample_directory / "catalogue")


def test_refit_keeps_spelling_target_and_threshold(sample_directory, classifier_directory):
    model, photos = afield.load(classifier_directory), sample_directory / "photos"
    model.threshold = 0.6
    relabelled = list_files(sample_directory / "catalogue/rocket")[0]
    named = {"CAT": [*list_files(photos / "cat")[:2], relabelled], "coins": list_files(photos / "coins")[:3]}
    refitted = refit_classifier(model, {name: UnlabelledImages(paths) for name, paths in named.items()}, photos)
    assert refitted.classes == sorted([*model.classes, "coins"])
    assert (refitted.threshold, refitted.target_sources) == (0.6, [str(photos)])
    paths, label_indices, _ = refitted.examples
    assert len(paths) == 15 + 5 and refitted.classes[label_indices[paths.index(relabelled)]] == "cat"
    assert {prediction.label for prediction in refitted.predict(photos / "coins")} == {"coins"}
    assert {prediction.label for prediction in refitted.predict(photos / "tissue")} == {"unknown"}


def test_refit_names_the_cause_for_images_in_memory(integer_classifier):
    with pytest.raises(AfieldError, match="6 labelled images came from memory"):
        refit_classifier(integer_classifier, {})


def test_integer_labels_are_returned_as_integers(tmp_path, sample_directory, integer_classifier):
    model = afield.load(integer_classifier.save(tmp_path / "model"))
    paths = [sample_directory / "photos/cat/0.jpg", sample_directory / "photos/rocket/0.jpg"]
    predictions = model.predict(paths, threshold=1, explain=1)
    assert [(each.label, each.nearest_class, each.evidence[0].label) for each in predictions] == [(2,) * 3, (10,) * 3]
    assert sorted(model.classes) == [2, 10]
    result = afield.evaluate(model, [*paths, sample_directory / "photos/coins/0.jpg"], [2, 10, 7], threshold=1)
    assert result.recalls == {2: 1, 10: 1, "unknown": 0}
    assert afield.report(result, tmp_path / "report.html").is_file()


@pytest.mark.parametrize(("split_names", "expected"), [(("val", "test"), "test"), (("val",), "val")])
def test_split_root_is_scored_on_test_else_val(tmp_path, sample_directory, classifier, split_names, expected):
    for name in "train", *split_names:
        shutil.copytree(sample_directory / "photos", tmp_path / name)
    assert {Path(path).parts[-3] for path in afield.evaluate(classifier, tmp_path).images.items} == {expected}
