import io
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torchvision.datasets import FakeData, ImageFolder

from afield import AfieldError
from afield.config.reading import LabelledReadOptions
from afield.data.decoding import decode_image
from afield.data.sources import read_images, read_labelled
from tests.support.pixels import PHOTO, compute_mean_difference, encode_image
from tests.support.trees import write_files

PIXELS = np.array(PHOTO)
CHANNELS_FIRST = np.moveaxis(PIXELS, -1, 0)
PNG = encode_image(PHOTO, "PNG")


@dataclass
class ImageFeature:
    decode: bool = True


class HuggingFaceDataset:
    """The part of `datasets.Dataset` that afield uses."""

    column_names = ("image", "label")

    def __init__(self, *labels, image_feature=None):
        self.labels = labels
        self.features = {"image": image_feature or ImageFeature(), "label": SimpleNamespace(names=["cat", "dog"])}

    def with_format(self, _format):
        return self

    def cast_column(self, _column, feature):
        return HuggingFaceDataset(*self.labels, image_feature=feature)

    def __iter__(self):
        image = PHOTO if self.features["image"].decode else {"bytes": PNG, "path": None}
        return ({"image": image, "label": label} for label in self.labels)


def create_written_buffer():
    PHOTO.save(buffer := io.BytesIO(), "PNG")  # its position is at the end
    return buffer


@pytest.mark.parametrize(
    "image",
    [
        PIXELS / 255,
        PIXELS.astype(int),
        CHANNELS_FIRST,
        CHANNELS_FIRST[None],
        np.moveaxis(np.array(PHOTO.convert("RGBA")), -1, 0),
        np.dstack([PIXELS] * 3),
        torch.from_numpy(CHANNELS_FIRST),
        (torch.from_numpy(CHANNELS_FIRST) / 255).requires_grad_(),
        torch.from_numpy(CHANNELS_FIRST).bfloat16()[None],
        create_written_buffer(),
        bytearray(PNG),
        {"bytes": PNG, "path": "absent.png"},
    ],
    ids=lambda image: type(image).__name__,
)
def test_one_image_in_any_form(image):
    [item] = read_images(image).items
    assert compute_mean_difference(decode_image(item), PHOTO) == 0


@pytest.mark.parametrize("shape", [(2, 28, 28), (4, 28, 28), (20, 8, 8), (3, 8, 8, 3), (5, 3, 8, 8), (3, 1, 8, 8)])
def test_stacks(shape):
    assert len(read_images(np.random.default_rng(0).random(shape))) == shape[0]


@pytest.mark.parametrize(
    ("labels", "expected", "are_integers"),
    [
        ([10, 2], ["10", "2"], True),
        (np.array([10, 2]), ["10", "2"], True),
        (torch.tensor([10, 2]), ["10", "2"], True),
        (pd.Series([10, None], dtype="Int64"), ["10"], True),
        (["10", "2"], ["10", "2"], False),
        ([True, False], ["True", "False"], False),
    ],
)
def test_integer_labels_are_marked(labels, expected, are_integers):
    labelled = read_labelled([PHOTO, PHOTO], labels)
    assert (labelled.labels, labelled.has_integer_labels) == (expected, are_integers)


def test_pairs_of_an_image_and_a_label(tmp_path):
    path = str(write_files(tmp_path, "a.jpg") / "a.jpg")
    assert read_labelled(zip([path, PHOTO], ["cat", "dog"])).labels == ["cat", "dog"]
    assert read_images([(path, path)]).items == [path, path]


def test_a_data_frame(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, "a.jpg", "b.jpg"))
    frame = pd.DataFrame({"file_name": ["a.jpg", tmp_path / "b.jpg", "a.jpg"], "kind": [3, 4, None]}, index=[7, 8, 9])
    for source in frame, frame.to_dict("records"), frame.to_dict("list"):
        labelled = read_labelled(source, None, LabelledReadOptions(label_column="kind"))
        assert (labelled.images.items, labelled.labels) == (["a.jpg", str(tmp_path / "b.jpg")], ["3", "4"])
        assert labelled.has_integer_labels
    assert read_images(frame).items == read_images(frame["file_name"]).items


def test_hugging_face_datasets_give_class_names_splits_and_encoded_images():
    splits = {"train": HuggingFaceDataset(1, 0), "validation": HuggingFaceDataset(0), "test": HuggingFaceDataset(-1)}
    training = read_labelled(splits, split="train")
    assert (training.labels, training.images.items, training.has_integer_labels) == (["dog", "cat"], [PNG, PNG], False)
    assert training.validation.labels == read_labelled(splits, split="test").labels == ["cat"]
    assert len(read_images(splits["test"])) == 1


def test_torchvision_datasets(tmp_path):
    dataset = ImageFolder(write_files(tmp_path, "cat/1.jpg", "dog/1.jpg"))
    assert read_labelled(dataset).labels == ["cat", "dog"]
    assert read_images(torch.utils.data.Subset(dataset, [1])).items == [str(tmp_path / "dog/1.jpg")]
    generated = FakeData(3, (3, 8, 8))
    labelled = read_labelled(generated)
    assert (labelled.labels, labelled.has_integer_labels) == ([str(generated[index][1]) for index in range(3)], True)
    assert compute_mean_difference(labelled.images.items[2], generated[2][0]) == 0


@pytest.mark.parametrize(
    ("source", "labels", "message"),
    [
        (np.zeros((2, 8, 8, 3)), ["a"], "2 images but 1 label"),
        ([PHOTO, PHOTO], np.eye(2), "one name or class index"),
        (io.StringIO("a.jpg"), ["a"], "text mode"),
        (torch.zeros(5), ["a"], "but got Tensor"),
        (pd.DataFrame({"x": [1], "label": [1]}), None, "no column named 'path'.*--path-column"),
        (pd.DataFrame({"path": ["absent.jpg"], "label": [1]}), None, "row 0: there is no file 'absent.jpg'"),
        (torch.utils.data.DataLoader([1]), None, r"Pass its `\.dataset`"),
    ],
)
def test_unusable_objects_name_the_cause(source, labels, message):
    with pytest.raises(AfieldError, match=message):
        read_labelled(source, labels)
