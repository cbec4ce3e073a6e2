"""Adapters for the objects of other libraries, which are recognised by their attributes and never imported."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
from PIL import Image

from afield.common.errors import AfieldError
from afield.data.bands import has_bands_last
from afield.data.records import ImageInput
from afield.data.scanning import is_media_path
from afield.data.tables import Table, TableRow, define_column, tabulate_records


def convert_image(value: Any) -> ImageInput | None:
    """Return `value` as a path, a file's content or pixels, or None if it is not a single image."""
    if isinstance(value, str | os.PathLike):
        return str(os.fsdecode(value))
    if isinstance(value, Image.Image):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if _is_encoded_image(value):
        return value["bytes"] or value["path"]
    if hasattr(value, "columns"):  # a DataFrame has an attribute for each column, and a 2-D shape
        return None
    if callable(getattr(value, "read", None)):
        return _read_file_object(value)
    if hasattr(value, "__array__") and len(getattr(value, "shape", ())) in (2, 3):
        return _convert_array(value)
    return None


def convert_table(source: Any) -> Table | None:
    """Return a DataFrame, a dataset or a sequence of records as a table, or None if `source` is none of these."""
    name = f"the {type(source).__name__}"
    if isinstance(source, Mapping):
        return _convert_mapping(name, source)
    if hasattr(source, "column_names") and hasattr(source, "features"):
        return _convert_hugging_face_dataset(name, source)
    if hasattr(source, "column_names") and hasattr(source, "to_pylist"):  # Arrow
        return Table(name, *tabulate_records(enumerate(source.to_pylist())))
    if hasattr(source, "itertuples") or hasattr(source, "iter_rows"):  # pandas, Polars
        values = source.itertuples(index=False, name=None) if hasattr(source, "itertuples") else source.iter_rows()
        return Table(name, list(map(str, source.columns)), [TableRow(*row) for row in enumerate(values)])
    if hasattr(source, "dataset") and hasattr(source, "batch_size"):
        raise AfieldError("A DataLoader yields batches in its own order. Pass its `.dataset`.")
    if not isinstance(source, Iterable) and hasattr(source, "__getitem__") and hasattr(source, "__len__"):
        return _convert_torch_dataset(name, source)
    if isinstance(source, Sequence) and source and _is_sample(source[0]):
        return _tabulate_samples(name, source)
    return None


def _is_encoded_image(value: object) -> bool:
    """Return whether `value` is an image as Hugging Face Datasets stores it."""
    return isinstance(value, Mapping) and value.keys() == {"bytes", "path"}


def _is_sample(value: object) -> bool:
    """Return whether `value` is a record or a pair of an image and a label, as opposed to two sources."""
    if isinstance(value, tuple) and len(value) == 2:
        image, label = value
        if isinstance(label, str):
            is_image = not isinstance(image, str | os.PathLike) or is_media_path(os.fsdecode(image))
            return is_image and not is_media_path(label) and not os.path.isfile(label)
        return isinstance(label, Integral) or (hasattr(label, "detach") and label.ndim == 0)
    return isinstance(value, Mapping) and not _is_encoded_image(value)


def _read_file_object(file: Any) -> bytes:
    try:
        with suppress(AttributeError, OSError):  # a pipe or a response is read from its position
            file.seek(0)
        content = file.read()
    except ValueError as error:
        raise AfieldError(f"The {type(file).__name__} cannot be read: {error}. Pass an open binary file.") from error
    if not isinstance(content, bytes):
        raise AfieldError(f"The {type(file).__name__} is in text mode. Open an image with 'rb', or pass its path.")
    return content


def _convert_array(value: Any) -> np.ndarray | None:
    """Return a 2-D or 3-D array or tensor with its channels last, or None if it is a stack of grey images."""
    if is_tensor := hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()  # NumPy has no bfloat16
    array = np.asarray(value)
    if array.dtype.kind not in "buif":
        return None
    if array.ndim == 2 or array.shape[2] <= 4:
        return array
    first = len(array)
    # Four planes are RGBA in a tensor. In an array they are four images, unless the last is a constant alpha.
    if first in (1, 3) or (first == 4 and (is_tensor or array[3].min() == array[3].max())):
        return np.moveaxis(array, 0, -1)
    return array if has_bands_last(array.shape) else None


def _convert_mapping(name: str, source: Mapping[Any, Any]) -> Table | None:
    """Convert a record, a mapping of column names to columns, or a mapping of split names to datasets."""
    if match := define_column("path").find_matches(list(map(str, source))):
        if not isinstance(list(source.values())[match[1][0]], list | tuple):
            return _tabulate_samples(name, [source])
        try:
            rows = [TableRow(*row) for row in enumerate(zip(*source.values(), strict=True))]
        except (TypeError, ValueError) as error:
            raise AfieldError(f"The values of {name} are not columns of one length.") from error
        return Table(name, list(map(str, source)), rows)
    tables = {key: table for key, value in source.items() if (table := convert_table(value))}
    if not tables:
        return None
    records = [
        (row.number, dict(zip(table.header, row.values)) | {"split": key})
        for key, table in tables.items()
        for row in table.rows
    ]
    class_names = {column: names for table in tables.values() for column, names in table.class_names.items()}
    return Table(name, *tabulate_records(records), class_names=class_names)


def _convert_hugging_face_dataset(name: str, dataset: Any) -> Table:
    features = dataset.features or {}
    if hasattr(dataset, "with_format"):
        dataset = dataset.with_format(None)  # this also drops a transform
        for column, feature in features.items():
            if getattr(feature, "decode", False):  # encoded files take a fraction of the memory of their pixels
                dataset = dataset.cast_column(column, type(feature)(decode=False))
    class_names = {column: feature.names for column, feature in features.items() if hasattr(feature, "names")}
    return Table(name, *tabulate_records(enumerate(dataset)), class_names=class_names)


def _convert_torch_dataset(name: str, dataset: Any) -> Table:
    """Convert a map-style dataset. One that lists its files, as `ImageFolder` does, is read without its transform."""
    base, indices = dataset, list(range(len(dataset)))
    while hasattr(base, "dataset") and hasattr(base, "indices"):  # a Subset
        base, indices = base.dataset, [int(base.indices[index]) for index in indices]
    lists_files = hasattr(base, "samples") and hasattr(base, "class_to_idx")
    samples = [base.samples[index] if lists_files else base[index] for index in indices]
    is_renumbered = not lists_files and getattr(base, "target_transform", None) is not None
    return _tabulate_samples(name, samples, None if is_renumbered else getattr(base, "classes", None))


def _tabulate_samples(name: str, samples: Iterable[Any], classes: Sequence[str] | None = None) -> Table:
    def convert_sample(sample: Any) -> Mapping[str, object]:
        if isinstance(sample, Mapping):
            return sample
        return dict(zip(("image", "label"), sample if isinstance(sample, tuple | list) else [sample]))

    records = enumerate(map(convert_sample, samples))
    return Table(name, *tabulate_records(records), class_names={} if classes is None else {"label": list(classes)})
