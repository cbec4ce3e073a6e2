import os
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from afield import AfieldError
from afield.config.reading import LabelledReadOptions
from afield.data.labelled_directories import read_labelled_directory
from afield.data.scanning import DirectoryScan
from afield.data.sources import read_labelled
from tests.support.trees import get_labels_by_path, write_files


def write_product(root, *levels):
    """Write 1.jpg under every combination of the space-separated names of `levels`."""
    paths = [""]
    for level in levels:
        paths = [f"{path}{name}/" for path in paths for name in level.split()]
    return write_files(root, *(f"{path}1.jpg" for path in paths))


def test_wrapper_levels_are_passed_through(tmp_path):
    labelled = read_labelled(write_product(tmp_path, "amazon", "images", "cat dog"))
    assert labelled.labels == ["cat", "dog"]
    assert "amazon/images/CLASS" in labelled.layouts[0]


def test_domains_with_a_missing_class_and_other_spellings(tmp_path):
    write_product(tmp_path, "a", "images", "Dog café owl")
    write_product(tmp_path, "b", unicodedata.normalize("NFD", "dog café"))
    (tmp_path / "b/owl").mkdir()
    labelled = read_labelled(tmp_path)
    assert labelled.labels == ["Dog", "café", "owl", "café", "Dog"]
    assert [os.path.basename(domain) for domain in labelled.domains] == list("aaabb")


def test_subdirectories_of_a_class_belong_to_it(tmp_path):
    write_files(tmp_path, "cat/1.jpg", "cat/more/2.jpg", "dog/2023/1.jpg", "dog/2024/1.jpg", "owl/images/1.jpg")
    assert read_labelled(tmp_path).labels == ["cat", "cat", "dog", "dog", "owl"]


def test_an_ambiguous_tree_is_refused_with_both_readings(tmp_path):
    write_product(tmp_path, "cat dog owl", "front side")
    with pytest.raises(AfieldError, match=r"cat, dog, owl.*--layout class.*front, side"):
        read_labelled(tmp_path)
    assert read_labelled(tmp_path, None, LabelledReadOptions(layout="class")).classes == ["cat", "dog", "owl"]
    assert read_labelled(tmp_path, None, LabelledReadOptions(layout="domain/class")).classes == ["front", "side"]
    with pytest.raises(AfieldError, match="layout must be one of"):
        read_labelled(tmp_path, None, LabelledReadOptions(layout="classes"))


def test_images_outside_class_directories_are_named(tmp_path):
    with pytest.raises(AfieldError, match=r"stray\.jpg"):
        read_labelled(write_files(tmp_path, "cat/1.jpg", "dog/1.jpg", "stray.jpg"))


@pytest.mark.parametrize(
    ("levels", "train", "val", "test"),
    [
        (("train val test", "cat dog"), "train", "val", "test"),
        (("export", "Training Validation Testing", "cat dog"), "Training", "Validation", "Testing"),
        (("cat dog", "train valid"), "train", "valid", "valid"),
        (("train_set test_set", "images", "cat dog"), "train_set", None, "test_set"),
        (("train2017 val2017 catalogue", "cat dog"), "train2017", "val2017", "val2017"),
        (("a b", "train test", "cat dog owl"), "train", None, "test"),
    ],
)
def test_each_caller_gets_its_split(tmp_path, levels, train, val, test):
    write_product(tmp_path, *levels)
    training, evaluation = read_labelled(tmp_path, split="train"), read_labelled(tmp_path, split="test")
    assert (training.validation is None) == (val is None)
    for labelled, directory in (training, train), (training.validation, val), (evaluation, test):
        if directory:
            expected = {str(path) for path in tmp_path.rglob("*.jpg") if directory in path.parts}
            assert set(labelled.images.items) == expected
            assert all(f"/{label}/" in path for path, label in zip(labelled.images.items, labelled.labels))
            assert labelled.classes[:2] == ["cat", "dog"]
    assert "train split" in training.layouts[0]


def test_val_is_evaluated_where_test_has_no_labels(tmp_path):
    write_files(write_product(tmp_path, "train val", "cat dog"), "test/1.jpg", "test/2.jpg")
    assert get_labels_by_path(tmp_path, split="test") == {"val/cat/1.jpg": "cat", "val/dog/1.jpg": "dog"}
    assert len(read_labelled(tmp_path).labels) == 4


def test_a_class_named_train_is_not_a_split(tmp_path):
    write_product(tmp_path, "bus train test-tube")
    assert read_labelled(tmp_path, split="train").labels == ["bus", "test-tube", "train"]


def test_flat_splits_are_not_classes_unless_the_user_says_so(tmp_path):
    with pytest.raises(AfieldError, match=r"train split.*neither class directories nor a table.*--layout class"):
        read_labelled(write_product(tmp_path, "train test"), split="train")
    assert list(get_labels_by_path(tmp_path, "train", layout="class").values()) == ["test", "train"]


def test_an_explicit_layout_applies_inside_the_splits(tmp_path):
    write_product(tmp_path, "train test", "cat dog", "front side")
    expected = {f"train/{name}/{view}/1.jpg": name for name in ("cat", "dog") for view in ("front", "side")}
    assert get_labels_by_path(tmp_path, split="train", layout="class") == expected


@pytest.mark.parametrize(
    ("source", "files"),
    [
        ("good", ["good/1.jpg"]),
        ("good", ["good/images/1.jpg"]),
        (".", ["good/1.jpg"]),
        (".", ["good/images/1.jpg"]),
        (".", ["train/good/1.jpg", "test/good/1.jpg", "test/crack/1.jpg", "ground_truth/crack/1.png"]),
    ],
)
def test_one_class(tmp_path, source, files):
    labelled = read_labelled(write_files(tmp_path, *files) / source, split="train")
    assert (labelled.images.items, labelled.labels) == ([str(tmp_path / files[0])], ["good"])
    assert "1 image in 1 class" in labelled.layouts[0]


@pytest.mark.parametrize(
    ("source", "files", "message"),
    [
        (".", ["pets/1.jpg", "pets/cat/1.jpg", "pets/dog/1.jpg"], "pets holds both images and the directories cat"),
        ("images", ["images/1.jpg", "labels/1.txt"], "labels beside it"),
        ("train", ["train/1.jpg", "train.csv"], "train.csv beside it"),
        ("train", [f"train/{name}.{n}.jpg" for name in ("cat", "dog") for n in (1, 2)], "the classes cat, dog"),
        (".", ["images/1.jpg", "masks/1.png"], "segmentation export"),
    ],
)
def test_one_class_by_a_wrong_level_is_refused(tmp_path, source, files, message):
    root = write_files(tmp_path, *files) / source
    with pytest.raises(AfieldError, match=f"{message}.*--layout one-class"):
        read_labelled(root, split="train")
    assert len(set(get_labels_by_path(root, "train", layout="one-class").values())) == 1


def test_one_class_beside_classes_without_readable_images_is_refused(tmp_path):
    (write_files(tmp_path, "set/cat/1.jpg", "set/cat/raw/1.cr2", "set/dog/1.cr2") / "set/owl").mkdir()
    with pytest.raises(AfieldError, match=r"only in cat, and none .* in dog, owl\. .*set/cat"):
        read_labelled(tmp_path, split="train")


def test_flat_directories_are_classes_unless_their_name_is_generic(tmp_path):
    write_product(tmp_path, "good dent photos")
    assert read_labelled([tmp_path / "good", tmp_path / "dent"], split="train").labels == ["good", "dent"]
    with pytest.raises(AfieldError, match=r"photos has images outside any class directory.*--target"):
        read_labelled([tmp_path / "good", tmp_path / "photos"], split="train")
    with pytest.raises(AfieldError, match="outside any class directory"):
        read_labelled(tmp_path / "photos", split="test")


def test_masks_beside_the_images_of_each_class_are_skipped(tmp_path):
    write_product(tmp_path, "covid normal", "images masks")
    assert get_labels_by_path(tmp_path) == {"covid/images/1.jpg": "covid", "normal/images/1.jpg": "normal"}


DIRECTORY_NAMES = st.sampled_from(["train", "val", "test", "images", "masks", "cat", "dog", "owl", "2024"])


@settings(derandomize=True, deadline=None, max_examples=500)
@given(
    st.lists(st.lists(DIRECTORY_NAMES, max_size=4), min_size=1, max_size=8),
    st.sampled_from(["auto", "class", "domain/class", "one-class"]),
)
def test_any_tree_gives_disjoint_splits_labelled_by_their_own_directories_or_an_error(directories, layout):
    files = sorted("/".join([*path, f"{index}.jpg"]) for index, path in enumerate(directories))
    try:
        readers = read_labelled_directory("root", DirectoryScan(files), LabelledReadOptions(layout=layout))
        records = {split: read().records for split, read in readers.items()}
    except AfieldError:
        return
    paths = [record.image for split_records in records.values() for record in split_records]
    assert len(set(paths)) == len(paths) > 0
    for split, split_records in records.items():
        for record in split_records:
            assert record.label in record.image.split("/")[:-1]
            assert split in (None, "train") or split in record.image.split("/")


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["export", "images", "v2"]), max_size=2),
    st.sampled_from([[""], ["train/", "test/"], ["train/", "val/", "test/"]]),
    st.sampled_from([[""], ["art/", "photo/"]]),
    st.sets(st.sampled_from(["cat", "007", "train", "犬", "a b", "trash"]), min_size=3),
)
def test_any_regular_tree_gives_its_classes(wrappers, splits, domains, classes):
    prefix = "".join(f"{name}/" for name in wrappers)
    files = sorted(f"{prefix}{split}{domain}{name}/1.jpg" for split in splits for domain in domains for name in classes)
    readers = read_labelled_directory("root", DirectoryScan(files), LabelledReadOptions())
    assert {split or "" for split in readers} == {split[:-1] for split in splits}
    for read in readers.values():
        records = read().records
        assert [record.label for record in records] == [record.image.split("/")[-2] for record in records]
        assert len(records) == len(domains) * len(classes)
