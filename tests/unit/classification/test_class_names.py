import pytest

from afield.classification.class_names import convert_to_words, embed_class_names
from afield.inference.encoder import create_encoder


@pytest.mark.parametrize(
    ("class_names", "expected"),
    [
        (["back_pack", "Golden-Delicious", "RedApple"], ["back pack", "golden delicious", "red apple"]),
        (["001.Red_Apple", "002-pear", "3 plum"], ["red apple", "pear", "plum"]),
        (["7-up", "3.5mm jack", "cola"], ["7 up", "3.5mm jack", "cola"]),
        (["2.5mm jack", "3.5mm jack"], ["2.5mm jack", "3.5mm jack"]),
    ],
)
def test_class_names_are_converted_to_words(class_names, expected):
    assert convert_to_words(class_names) == expected


@pytest.mark.parametrize("class_names", [["0", "1"], ["class_01", "class_02", "class_03"]])
def test_codes_are_not_embedded(tiny_siglip, class_names):
    assert embed_class_names(create_encoder(tiny_siglip), class_names) is None
