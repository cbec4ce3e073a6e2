"""Pairs that the user supplies: as a list, or as labels."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from afield.common.errors import AfieldError, UnreadableImageError
from afield.common.outputs import PathLike
from afield.data.decoding import compute_digest
from afield.data.layouts import normalize_class_name
from afield.data.list_files import read_list, resolve_listed_path
from afield.data.sources import UNKNOWN, ImageSource, flatten_source
from afield.retrieval.tuning.mining import Pairs

PAIR_COLUMNS = "first", "second"
MAX_PARTNER_OFFSET = 4  # each labelled image gets at most twice this many pairs, so that their number stays linear

type PairSource = PathLike | Iterable[ImageSource]


def read_pair_list(source: PairSource) -> list[ImageSource]:
    """Return the pairs in a CSV file, or the elements of an iterable."""
    if not isinstance(source, str | os.PathLike):
        return list(source)
    if not os.path.isfile(file := os.fspath(source)):
        raise AfieldError(f"pairs must be a CSV file or the directory of a COLMAP model, and {file} is neither.")
    return [[resolve_listed_path(file, row, name) for name in PAIR_COLUMNS] for row in read_list(file, PAIR_COLUMNS)]


def locate_pairs(image_pairs: Sequence[ImageSource], digests: Sequence[bytes]) -> Pairs:
    """Return `image_pairs` as distinct pairs of indices into `digests`."""
    row_by_digest, pairs = {digest: row for row, digest in enumerate(digests)}, []
    for number, pair in enumerate(image_pairs, 1):
        try:
            first, second = sorted(row_by_digest[compute_digest(image)] for image in flatten_source(pair))
        except (KeyError, ValueError, UnreadableImageError) as error:
            raise AfieldError(f"Pair {number} is not two of the readable images that are tuned on: {pair}") from error
        if first != second:
            pairs.append((first, second))
    return _create_pairs(pairs)


def pair_by_label(labels: Sequence[str]) -> Pairs:
    """Return pairs of images with the same label, with a cluster for each label that has two or more images."""
    rows_by_label = defaultdict(list)
    for row, label in enumerate(labels):
        if normalize_class_name(label) != UNKNOWN:
            rows_by_label[label].append(row)
    instances = [rows for rows in rows_by_label.values() if len(rows) > 1]
    pairs = [
        sorted((row, rows[(index + offset) % len(rows)]))
        for rows in instances
        for index, row in enumerate(rows)
        for offset in range(1, min(MAX_PARTNER_OFFSET + 1, len(rows)))
    ]
    return _create_pairs(pairs, {row: cluster for cluster, rows in enumerate(instances) for row in rows})


def _create_pairs(pairs: Sequence[Sequence[int]], clusters: dict[int, int] | None = None) -> Pairs:
    rows = np.unique(np.array(pairs, int).reshape(-1, 2), axis=0)
    return Pairs(rows, np.zeros(len(rows), int), clusters)
