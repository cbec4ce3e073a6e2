import json

import pytest

from afield import AfieldError
from afield.data.sources import read_labelled
from tests.support.trees import get_labels_by_path, write_files

BOX = " 0.5 0.5 0.9 0.9\n"


def format_coco(*classes_by_image):
    names = ["cat", "dog"]
    return json.dumps(
        {
            "images": [{"id": index, "file_name": f"{index + 1}.jpg"} for index in range(len(classes_by_image))],
            "categories": [{"id": index + 7, "name": name} for index, name in enumerate(names)],
            "annotations": [
                {"image_id": index, "category_id": names.index(name) + 7}
                for index, classes in enumerate(classes_by_image)
                for name in classes
            ],
        }
    )


def format_voc(*classes):
    objects = "".join(f"<object><name>{name}</name><part><name>head</name></part></object>" for name in classes)
    return f"<annotation>{objects}</annotation>"


EXPORTS = {
    "imagefolder csv": ("train", {"train/metadata.csv": "file_name,label\n1.jpg,cat\n2.jpg,dog\n"}),
    "imagefolder jsonl": (
        "train",
        {"train/metadata.jsonl": '{"file_name": "1.jpg", "label": "cat"}\n{"file_name": "2.jpg", "label": "dog"}\n'},
    ),
    "one-hot": ("train", {"train/_classes.csv": "filename, cat, dog, Unlabeled\n1.jpg, 1, 0, 0\n2.jpg, 0, 1, 0"}),
    "box table": ("train", {"train/_annotations.csv": "filename,class,xmin\n1.jpg,cat,0\n1.jpg,cat,9\n2.jpg,dog,0"}),
    "kaggle ids": (
        "train_images",
        {"train.csv": "id,label\n1,cat\n2,dog\n", "test.csv": "id\n1\n", "sample_submission.csv": "id,label\n1,dog\n"},
    ),
    "yolo": (
        "train/images",
        {"data.yaml": "names: [dog, cat]", "train/labels/1.txt": f"1{BOX}1{BOX}", "train/labels/2.txt": f"0{BOX}"},
    ),
    "darknet": ("train", {"train/classes.txt": "cat\r\ndog\r\n", "train/1.txt": f"0{BOX}", "train/2.txt": f"1{BOX}"}),
    "coco": ("train2017", {"annotations/instances_train2017.json": format_coco(["cat", "cat"], ["dog"])}),
    "voc": ("train", {"train/1.xml": format_voc("cat", "cat"), "train/2.xml": format_voc("dog")}),
    "labelme": (
        "train",
        {"train/1.json": '{"shapes": [{"label": "cat"}]}', "train/2.json": '{"shapes": [{"label": "dog"}]}'},
    ),
}


@pytest.mark.parametrize(("directory", "contents"), EXPORTS.values(), ids=EXPORTS)
def test_an_export_gives_its_labels_and_not_its_directory_names(tmp_path, directory, contents):
    test_directory = directory.replace("train", "test")
    write_files(tmp_path, f"{directory}/1.jpg", f"{directory}/2.jpg", f"{test_directory}/1.jpg", contents=contents)
    assert get_labels_by_path(tmp_path, split="train") == {f"{directory}/1.jpg": "cat", f"{directory}/2.jpg": "dog"}
    with pytest.raises(AfieldError, match=r"test split .* has no labels"):
        get_labels_by_path(tmp_path, split="test")


def test_a_split_of_a_yolo_export_finds_the_names_above_it(tmp_path):
    contents = {"data.yaml": "names:\n  0: no\n  1: 007", "train/labels/a.txt": f"0{BOX}", "train/labels/b.txt": ""}
    write_files(tmp_path, "train/images/a.jpg", "train/images/b.jpg", contents=contents)
    assert get_labels_by_path(tmp_path / "train") == {"images/a.jpg": "no"}


def test_voc_masks_are_not_classes(tmp_path):
    contents = {"Annotations/1.xml": format_voc("cat")}
    write_files(tmp_path, "JPEGImages/1.jpg", "SegmentationClass/1.png", contents=contents)
    assert get_labels_by_path(tmp_path) == {"JPEGImages/1.jpg": "cat"}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"1.txt": f"0{BOX}1{BOX}"}, r"YOLO.*1\.jpg has several labels: 0, 1"),
        ({"1.txt": f"0{BOX}", "2.txt": "0 0.5"}, r"2\.txt is not a valid YOLO"),
        ({"1.txt": f"3{BOX}", "classes.txt": "cat"}, "class index 3 has no name"),
        ({"result.json": format_coco(["cat", "dog"])}, r"COCO.*1\.jpg has several labels: cat, dog"),
        ({"1.xml": format_voc("cat", "dog")}, "Pascal VOC.*several labels"),
        ({"_classes.csv": "filename,cat,dog\n1.jpg,1,1\n"}, "line 2.*one-hot.*several labels: cat, dog"),
        ({"annotations.xml": '<annotations><image name="1.jpg"/></annotations>'}, "XML format other than"),
        ({"info.csv": "filename,dx\n1.jpg,a\n2.jpg,b\n"}, "filename, dx.*--label-column.*--layout one-class"),
        ({"info.csv": "ref,label\n1.jpg,a\n2.jpg,b\n"}, "--path-column"),
        ({"info.csv": 'path,label\n1.jpg,"a\n2.jpg,b\n'}, "line 2: a quote is not closed"),
    ],
)
def test_unusable_labels_are_refused_and_never_become_one_class(tmp_path, contents, message):
    with pytest.raises(AfieldError, match=message):
        get_labels_by_path(write_files(tmp_path, "1.jpg", "2.jpg", contents=contents), split="train")


def test_unrelated_files_are_ignored(tmp_path):
    contents = {
        "1.txt": "A cat on a mat.",
        "README.txt": "See 1.jpg",
        "costs.csv": "id,price\n900,3\n",
        "settings.json": "{}",
        "out.csv": "path,label,unknown_score\n1.jpg,unknown,0.9\n",
    }
    assert get_labels_by_path(write_files(tmp_path / "good", "1.jpg", contents=contents), "train") == {"1.jpg": "good"}


def test_tables_named_after_splits_divide_one_directory(tmp_path):
    contents = {"train.csv": "image,class\n1.jpg,cat\n2.jpg,dog\n3.jpg,dog", "val.csv": "image,class\n3.jpg,dog\n"}
    write_files(tmp_path, "images/1.jpg", "images/2.jpg", "images/3.jpg", contents=contents)
    assert get_labels_by_path(tmp_path, split="train") == {"images/1.jpg": "cat", "images/2.jpg": "dog"}
    assert get_labels_by_path(tmp_path, split="test") == {"images/3.jpg": "dog"}
    assert "train split: labels in train.csv, 2 images" in read_labelled(tmp_path, split="train").layouts[0]


def test_class_directories_take_precedence_over_a_table_that_agrees(tmp_path):
    write_files(tmp_path, "cat/1.jpg", "dog/2.jpg", contents={"list.csv": "path,label\ncat/1.jpg,0\ndog/2.jpg,1\n"})
    assert get_labels_by_path(tmp_path) == {"cat/1.jpg": "cat", "dog/2.jpg": "dog"}


def test_directories_and_a_table_that_disagree_are_refused_until_one_is_chosen(tmp_path):
    write_files(tmp_path, "a/1.jpg", "a/2.jpg", "b/3.jpg", contents={"list.csv": "id,label\n1,cat\n2,dog\n3,cat\n"})
    with pytest.raises(AfieldError, match=r"list\.csv and the directory names disagree.*--layout class"):
        get_labels_by_path(tmp_path)
    assert list(get_labels_by_path(tmp_path, layout="class").values()) == ["a", "a", "b"]
    assert list(get_labels_by_path(tmp_path, label_column="label").values()) == ["cat", "dog", "cat"]
    with pytest.raises(AfieldError, match="no column named 'kind'"):
        get_labels_by_path(tmp_path, label_column="kind")
