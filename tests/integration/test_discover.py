import os
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

import afield
from afield import AfieldError
from afield.data.sources import read_labelled
from tests.support.backbones import SMALL_BACKBONE


def test_named_groups_become_classes(tmp_path, sample_directory, classifier_directory):
    photos = sample_directory / "photos"
    groups = afield.discover(classifier_directory, photos, output=tmp_path)
    true_labels = [{Path(path).parent.name for path in group.paths} for group in groups]
    assert sorted(map(sorted, true_labels)) == [["coins"], ["tissue"]]
    assert Image.open(tmp_path / "groups.jpg").height > 250
    header, *lines = (tmp_path / "groups.csv").read_text().splitlines(keepends=True)
    text = header + "".join(lines[::2])
    for number, [label] in enumerate(true_labels, 1):
        text = text.replace(f"group-{number}", label)
    (tmp_path / "groups.csv").write_text(text)
    refitted = afield.fit([sample_directory / "catalogue", tmp_path / "groups.csv"], target=photos, **SMALL_BACKBONE)
    result = afield.evaluate(refitted, photos)
    assert result.accuracy > 0.94 and {"coins", "tissue"} < result.recalls.keys()


def test_edited_list_is_not_overwritten(tmp_path, sample_directory, classifier):
    for _ in range(2):
        afield.discover(classifier, sample_directory / "photos", output=tmp_path)
    edited = b"".join((tmp_path / "groups.csv").read_bytes().splitlines(keepends=True)[:-1])
    (tmp_path / "groups.csv").write_bytes(edited)
    with pytest.raises(AfieldError, match="exists and is not an unmodified file"):
        afield.discover(classifier, sample_directory / "photos", output=tmp_path)
    assert (tmp_path / "groups.csv").read_bytes() == edited


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems require valid Unicode")
def test_list_with_non_utf8_names_is_readable(tmp_path, sample_directory, classifier):
    directory = shutil.copytree(sample_directory / "photos/coins", tmp_path / os.fsdecode(b"pi\xe8ces"))
    [group] = afield.discover(classifier, directory, output=tmp_path / "groups")
    listed = read_labelled(tmp_path / "groups/groups.csv").images.items
    assert list(map(os.path.normpath, listed)) == group.paths
