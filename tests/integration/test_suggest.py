import csv
import shutil
from pathlib import Path

import pytest
from PIL import Image

import afield
from afield import AfieldError
from afield.api.demo import KNOWN, NEW
from tests.support.backbones import SMALL_BACKBONE


def test_a_filled_in_list_is_a_source_and_is_not_overwritten(
    tmp_path, sample_directory, classifier_directory, invoke_cli
):
    photos, list_path = sample_directory / "photos", tmp_path / "labels.csv"
    invoke_cli("suggest", classifier_directory, photos, "-n", 9, "-o", list_path)
    header, *rows = csv.reader(list_path.read_text("utf-8-sig").splitlines())
    assert header == ["path", "label", "reason"]
    assert [label for _, label, _ in rows] == [""] * 9
    assert {Path(path).parent.name for path, _, _ in rows} == {*KNOWN, *NEW}

    with list_path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *((path, Path(path).parent.name, reason) for path, _, reason in rows)])
    model = afield.fit([sample_directory / "catalogue", list_path], target=photos, **SMALL_BACKBONE)
    assert model.classes == sorted(KNOWN + NEW)
    remaining = {Path(suggestion.path) for suggestion in afield.suggest(model, photos, count=100)}
    assert remaining == set(photos.rglob("*.jpg")) - {(tmp_path / path).resolve() for path, _, _ in rows}
    with pytest.raises(AfieldError, match="not overwritten"):
        afield.suggest(model, photos, output=list_path)


def test_copies_are_suggested_once_and_labelled_images_never(tmp_path, sample_directory, classifier):
    for name in "a.jpg", "b.jpg":
        shutil.copy(sample_directory / "photos/cat/0.jpg", tmp_path / name)
    assert len(afield.suggest(classifier, [tmp_path, sample_directory / "catalogue"], count=5)) == 1
    assert afield.suggest(classifier, sample_directory / "catalogue") == []


def test_invalid_arguments_are_refused(tmp_path, classifier):
    images = [Image.new("RGB", (8, 8))]
    with pytest.raises(AfieldError, match="count must be from 1"):
        afield.suggest(classifier, images, count=0)
    with pytest.raises(AfieldError, match="in memory"):
        afield.suggest(classifier, images, output=tmp_path / "labels.csv")
