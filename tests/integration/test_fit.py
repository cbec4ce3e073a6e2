import shutil
from collections import Counter

import numpy as np
import pytest

import afield
from afield import AfieldError
from afield.api.demo import KNOWN, NEW
from afield.backbones.registry import BUILT_IN_BACKBONES
from afield.classification.encoders import create_ensemble
from afield.classification.fit_summary import summarize_fit
from afield.config.descriptor import DescriptorSettings
from afield.config.fit import FitSettings
from tests.support.backbones import SMALL_BACKBONE
from tests.support.images import write_image_tree


def test_an_adapted_model_classifies_and_rejects(sample_directory, classifier):
    result = afield.evaluate(classifier, sample_directory / "photos")
    assert classifier.classes == KNOWN
    assert result.os_star > 0.9 and result.unk > 0.9
    assert classifier.record["unknown_share"] == pytest.approx(2 / 7, abs=0.06)
    assert classifier.record["predicted_counts"] == Counter(prediction.label for prediction in result.predictions)
    assert classifier.record["reliability"] == "high"
    assert any(line.startswith("Predicted on the target: unknown ") for line in summarize_fit(classifier))


def test_unknowns_with_no_target_and_one_image_a_class(sample_directory):
    model = afield.fit([sample_directory / "catalogue" / name / "0.jpg" for name in KNOWN], KNOWN, **SMALL_BACKBONE)
    assert afield.evaluate(model, sample_directory / "photos").hos > 0.7


def test_closed_set_and_the_threshold(sample_directory, classifier):
    unknown_directories = [sample_directory / "photos" / name for name in NEW]
    closed = afield.fit(sample_directory / "catalogue", closed_set=True, **SMALL_BACKBONE)
    assert all(
        p.label == p.nearest_class
        for p in closed.predict(unknown_directories) + classifier.predict(unknown_directories, threshold=1)
    )
    assert {p.label for p in classifier.predict(sample_directory / "photos", threshold=0)} == {"unknown"}


def test_file_names_and_order_do_not_change_the_model(tmp_path, sample_directory, classifier):
    files = sorted((sample_directory / "photos").rglob("*.jpg"))
    for index, file in zip(np.random.default_rng(0).permutation(len(files)), files):
        (tmp_path / KNOWN[index % 5]).mkdir(exist_ok=True)
        shutil.copy(file, tmp_path / KNOWN[index % 5] / f"{index}.jpg")
    source = sorted((sample_directory / "catalogue").rglob("*.jpg"), reverse=True)
    model = afield.fit(source, [file.parent.name for file in source], target=tmp_path, **SMALL_BACKBONE)
    assert model.weights["head"] == classifier.weights["head"]


@pytest.mark.parametrize("label_count", [3, 6], ids=["some images", "all images"])
def test_naming_one_unknown_class_leaves_the_other_unknown(sample_directory, label_count):
    named = sorted((sample_directory / "photos/coins").iterdir())[:label_count]
    source = [*(sample_directory / "catalogue").rglob("*.jpg"), *named]
    labels = [file.parent.name for file in source]
    model = afield.fit(source, labels, target=sample_directory / "photos", **SMALL_BACKBONE)
    for name, expected in ("coins", "coins"), ("tissue", "unknown"), ("cat", "cat"):
        assert [prediction.label for prediction in model.predict(sample_directory / "photos" / name)].count(
            expected
        ) >= 5


def test_a_split_root_is_validated_on_val_without_its_copies(tmp_path, sample_directory):
    shutil.copytree(sample_directory / "catalogue", tmp_path / "train")
    shutil.copytree(sample_directory / "photos", tmp_path / "test")
    shutil.copytree(sample_directory / "photos/cat", tmp_path / "val/cat")
    shutil.copytree(sample_directory / "photos/rocket", tmp_path / "val/coffee")  # wrong labels
    shutil.copy(tmp_path / "train/cat/0.jpg", tmp_path / "val/cat/copy.jpg")
    model = afield.fit(tmp_path, closed_set=True, **SMALL_BACKBONE)
    assert model.record["source_images"] == 15
    assert "Accuracy on the validation split: 50.0% of 12 images." in summarize_fit(model)


def test_a_saved_model_holds_no_absolute_path(sample_directory, classifier_directory):
    assert not any(bytes(sample_directory) in file.read_bytes() for file in classifier_directory.iterdir())


def test_the_default_is_an_ensemble_and_a_named_backbone_is_alone(tiny_siglip, vit_directory, monkeypatch):
    monkeypatch.setitem(BUILT_IN_BACKBONES, "objects", (tiny_siglip, DescriptorSettings()))
    monkeypatch.setattr("afield.classification.encoders.SIGLIP", tiny_siglip)
    monkeypatch.setattr("afield.classification.encoders.DINOV2_SMALL", str(vit_directory))
    assert [encoder.spec.name for encoder in create_ensemble(None, FitSettings())] == [tiny_siglip, str(vit_directory)]
    assert [encoder.spec.name for encoder in create_ensemble("objects", FitSettings())] == [tiny_siglip]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (["cat/1.jpg", "cat/2.jpg"], {"closed_set": True}, "the one class .cat."),
        (["cat/1.jpg", "Unknown/1.jpg"], {}, "named 'unknown'"),
        (["a/1.jpg", "b/1.jpg"], {"method": "osbp"}, "--target"),
        (["a/1.jpg", "b/1.jpg"], {"method": "osbp", "target": "absent", "steps": 0}, "untrained"),
        (["a/1.jpg", "b/1.jpg"], {"paper": True}, "which paper"),
        (["a/1.jpg", "b/1.jpg"], {"method": "jigen", "blocks": 0}, "no trainable weight"),
        (["a/1.jpg", "b/1.jpg"], {"method": "jigen", "shuffled_share": 2}, "from 0 to 1"),
        (["a/1.jpg", "b/1.jpg"], {"method": "magic"}, "must be one of"),
    ],
)
def test_refusals_name_the_cause(tmp_path, files, options, message):
    with pytest.raises(AfieldError, match=message):
        afield.fit(write_image_tree(tmp_path, *files), **SMALL_BACKBONE, **options)


def test_a_foreign_directory_is_not_overwritten(tmp_path, sample_directory):
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(AfieldError, match="not overwritten"):
        afield.fit(sample_directory / "catalogue", output=tmp_path, **SMALL_BACKBONE)
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]
