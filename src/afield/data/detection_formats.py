"""The object classes in YOLO, COCO, Pascal VOC and LabelMe annotations. Boxes and outlines are not read."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

from afield.common.errors import MALFORMED_DATA_ERRORS, AfieldError
from afield.data.files import get_suffix, is_file, read_file

PARSE_ERRORS = *MALFORMED_DATA_ERRORS, IndexError, RecursionError, ElementTree.ParseError
YOLO_NAME_FILES = "data.yaml", "dataset.yaml", "classes.txt", "obj.names", "_darknet.labels"


def parse_coco(document: Any) -> dict[str, set[str]]:
    """Return the classes of each file name of a parsed COCO file."""
    class_names = {category["id"]: str(category["name"]) for category in document["categories"]}
    classes_by_id = defaultdict(set)
    for annotation in document["annotations"]:
        classes_by_id[annotation["image_id"]].add(class_names[annotation["category_id"]])
    return {str(image["file_name"]): classes_by_id[image["id"]] for image in document["images"]}


def parse_voc(content: bytes) -> set[str]:
    """Return the classes in a Pascal VOC file."""
    if (root := ElementTree.fromstring(content)).tag != "annotation":
        raise ValueError("its root element is not <annotation>")
    return {name.text.strip() for name in root.findall("object/name") if name.text}


def parse_labelme(content: bytes) -> set[str]:
    """Return the classes in a LabelMe file."""
    return {str(shape["label"]) for shape in json.loads(content)["shapes"]}


def parse_yolo(content: bytes, get_class_names: Callable[[], Mapping[int, str]]) -> set[str]:
    """Return the classes in a YOLO label file: their names or, if the export has none, their indices."""
    rows = [[float(word) for word in line.split()] for line in content.decode("utf-8-sig").splitlines() if line.strip()]
    if any(len(row) < 5 or not row[0].is_integer() for row in rows):
        raise ValueError("a line is not a class index followed by coordinates")
    indices = {int(row[0]) for row in rows}
    class_names = get_class_names() if indices else {}
    if class_names and (unnamed := indices - class_names.keys()):
        raise AfieldError(f"the class index {min(unnamed)} has no name in the export's list of classes")
    return {class_names.get(index) or str(index) for index in indices}


def read_yolo_class_names(root: str, metadata_files: Sequence[str]) -> dict[int, str]:
    """Read the class names of a YOLO export. `root` may be one of its splits, with the names in its parent."""
    inside = [file for file in metadata_files if os.path.basename(file) in YOLO_NAME_FILES or _is_yaml(file)]
    paths = [os.path.join(root, file) for file in sorted(inside, key=lambda file: file.count("/"))]
    paths += [os.path.join(os.path.dirname(os.path.abspath(root)), name) for name in YOLO_NAME_FILES]
    return next(filter(None, map(_parse_class_names, filter(is_file, paths))), {})


def _is_yaml(file: str) -> bool:
    return get_suffix(file) in ("yaml", "yml")


def _parse_class_names(path: str) -> dict[int, str]:
    import yaml

    try:
        text = read_file(path).decode("utf-8-sig")
        # BaseLoader builds only strings, so the classes `no` and `007` keep their names.
        document = yaml.load(text, yaml.BaseLoader) if _is_yaml(path) else {"names": text.strip().splitlines()}
        names = document.get("names", []) if isinstance(document, dict) else []
        entries = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(index): name.strip() for index, name in entries}
    except (yaml.YAMLError, *PARSE_ERRORS) as error:
        raise AfieldError(f"{path} is not a readable list of YOLO class names: {error}") from error
