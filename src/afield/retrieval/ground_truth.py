"""The relevant files of each query: from instance directories, a CSV, or the Oxford and Paris files."""

import os
import pickle
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from afield.common.errors import AfieldError, wrap_parse_errors
from afield.config.reading import LabelledReadOptions
from afield.data.decoding import Box
from afield.data.layouts import normalize_class_name
from afield.data.list_files import is_list_file, read_list, resolve_listed_path
from afield.data.sources import ImageInput, ImageSource, LabelledImages, iterate_parts, read_labelled

type Protocol = Literal["easy", "medium", "hard"]
POSITIVE_KINDS = {"easy": ["easy"], "medium": ["easy", "hard"], "hard": ["hard"]}
NUMPY_MODULES = "numpy", "multiarray", "numeric"
NUMPY_NAMES = "_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar"


@dataclass(frozen=True)
class Query:
    """Files are named by their real, absolute paths."""

    path: str
    positives: set[str]
    junk: set[str] = field(default_factory=set)  # deleted from the ranking
    box: Box | None = None
    trapezoid: bool = False
    image: ImageInput | None = None  # if it is not the file `path`

    @property
    def positive_count(self) -> int:
        return len(self.positives) - len(self.positives & self.junk)


def read_queries(
    source: ImageSource,
    labels: Iterable[object] | None,
    options: LabelledReadOptions,
    indexed_paths: list[str],
    protocol: Protocol,
) -> list[Query]:
    parts = list(iterate_parts(source))
    if labels is None and len(parts) == 1 and isinstance(parts[0], str):
        path = Path(parts[0])
        if path.suffix == ".pkl":
            return _read_revisited_queries(path, _PathsByStem(indexed_paths), protocol)
        if path.is_dir() and any(path.glob("*_query.txt")):
            return _read_oxford_queries(path, _PathsByStem(indexed_paths))
        if is_list_file(parts[0]) and "query" in read_list(parts[0], ["path"], options)[0].cells:
            return _read_listed_queries(parts[0], options)
    return _create_instance_queries(read_labelled(parts, labels, options), indexed_paths)


def _create_instance_queries(queries: LabelledImages, indexed_paths: list[str]) -> list[Query]:
    """An indexed file has the label that the queries give it, else that of the nearest directory above it."""
    names = [
        os.path.realpath(image) if isinstance(image, str) else queries.images.get_name(row)
        for row, image in enumerate(queries.images.items)
    ]
    images = dict(zip(names, queries.images.items))
    labels = dict(zip(names, map(normalize_class_name, queries.labels)))
    members: dict[str, set[str]] = {label: set() for label in labels.values()}
    for path in indexed_paths:
        directories = (normalize_class_name(directory) for directory in reversed(path.split(os.sep)[:-1]))
        if label := labels.get(path) or next((directory for directory in directories if directory in members), None):
            members[label].add(path)
    return [Query(name, members[label], {name}, image=images[name]) for name, label in labels.items()]


def _read_listed_queries(file: str, options: LabelledReadOptions) -> list[Query]:
    positives = defaultdict(set)
    for row in read_list(file, ["query", "path"], options):
        positives[os.path.realpath(resolve_listed_path(file, row, "query"))].add(
            os.path.realpath(resolve_listed_path(file, row))
        )
    return [Query(path, relevant, {path} - relevant) for path, relevant in positives.items()]


class _PathsByStem(dict[str, str]):
    def __init__(self, indexed_paths: list[str]) -> None:
        super().__init__((os.path.splitext(os.path.basename(path))[0], path) for path in indexed_paths)

    def __missing__(self, stem: str) -> str:
        raise AfieldError(f"The ground truth names the image {stem}, which is not in the index.")


def _read_oxford_queries(directory: Path, files: _PathsByStem) -> list[Query]:
    queries = []
    for path in sorted(directory.glob("*_query.txt")):
        with wrap_parse_errors(path, "an Oxford or Paris query", ValueError, OSError):
            stem, x1, y1, x2, y2 = path.read_text().split()
            good, ok, junk = (
                {files[name] for name in path.with_name(path.name.replace("_query.", f"_{kind}.")).read_text().split()}
                for kind in ("good", "ok", "junk")
            )
            box = float(x1), float(y1), float(x2), float(y2)
        queries.append(Query(files[stem.removeprefix("oxc1_")], good | ok, junk, box, trapezoid=True))
    return queries


class _ArrayUnpickler(pickle.Unpickler):
    """Permits only the functions that rebuild NumPy arrays, because a pickle runs any function that it names."""

    def find_class(self, module: str, name: str) -> Any:
        is_numpy = module.partition(".")[0] == "numpy" and module.rpartition(".")[2] in NUMPY_MODULES
        if (is_numpy and name in NUMPY_NAMES) or (module, name) == ("_codecs", "encode"):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def _read_revisited_queries(path: Path, files: _PathsByStem, protocol: Protocol) -> list[Query]:
    errors = pickle.UnpicklingError, EOFError, LookupError, TypeError, ValueError
    with wrap_parse_errors(path, "a revisited Oxford or Paris ground truth", *errors), open(path, "rb") as file:
        data = _ArrayUnpickler(file, encoding="latin1").load()
        database, query_paths = [files[stem] for stem in data["imlist"]], [files[stem] for stem in data["qimlist"]]
        absent_queries, queries = set(query_paths) - set(database), []
        for query, truth in zip(query_paths, data["gnd"], strict=True):
            listed = {kind: {database[row] for row in truth[kind]} for kind in ("easy", "hard", "junk")}
            positives = set().union(*(listed[kind] for kind in POSITIVE_KINDS[protocol]))
            x1, y1, x2, y2 = map(float, truth["bbx"])
            queries.append(
                Query(query, positives, absent_queries.union(*listed.values()) - positives, (x1, y1, x2, y2), True)
            )
    return queries
