"""Groups of copies in an index. Descriptors propose pairs of images, and their pixels decide."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Literal, NamedTuple

import numpy as np

from afield.algorithms.image_comparison import ComparableImage, compute_box_area, is_copy
from afield.common.concurrency import limit_blas_threads, parallel_map
from afield.common.errors import UnreadableImageError
from afield.common.formatting import format_count
from afield.common.paths import format_display_path
from afield.common.progress import logger, track_progress
from afield.common.vectors import find_nearest, l2_normalize
from afield.data.decoding import compute_digest, decode_image, get_file_signature, limit_long_side, read_upright_size
from afield.data.files import FileSignature
from afield.storage.binary_codes import CODE_BITS
from afield.storage.index_store import IndexStore

# Each stage is lenient, and only saves the work of the next.
MAX_ANGLE = np.pi / 3  # between centred descriptors
MIN_IMAGES_FOR_CENTRING = 32  # a few copies would be their own centre
NEIGHBOUR_COUNT = 5
CODE_WINDOW_SIZE = 6
MIN_SKETCH_CORRELATION = 0.7
THUMBNAIL_SIDE, THUMBNAIL_TOLERANCE_FACTOR, CACHED_THUMBNAIL_COUNT = 64, 1.5, 8192
DETAIL_SIDE, CACHED_DETAIL_COUNT = 768, 32  # the body text of a scanned page is legible at this side
SAME_AREA = 0.97  # ratio of pixel counts above which two copies have the same resolution and extent


@dataclass(frozen=True, slots=True)
class DuplicateFile:
    """One file of a group of copies.

    Attributes:
        group: The number of the group, from 1.
        path: The file.
        kind: "exact" if it has the same bytes as the kept file. The kept file is "exact" if all the others are.
        keep: True for the one file of the group that is worth keeping most.
        width: Its upright width in pixels, or None if it cannot be read now.
        height: Its upright height.
        bytes: Its size.
    """

    group: int
    path: str
    kind: Literal["exact", "near"]
    keep: bool
    width: int | None
    height: int | None
    bytes: int


class _File(NamedTuple):
    """The order of the fields is the order of preference among identical files."""

    is_unreachable: bool
    is_link: bool
    modification_time: int
    path_length: int
    path: str
    byte_count: int


def find_duplicates(store: IndexStore) -> list[DuplicateFile]:
    pairs = _propose_pairs(store)
    indexed = store.catalog.find_files(np.union1d(pairs, store.catalog.list_image_ids(min_file_count=2)))
    files = {image_id: _list_distinct_files(store, image_id, signatures) for image_id, signatures in indexed.items()}
    paths = {image_id: copies[0].path for image_id, copies in files.items() if copies}
    with limit_blas_threads():
        comparer = _ImageComparer(paths)
        components = _find_components(list(paths), comparer.select_copies(pairs))
        groups = [
            group for groups in parallel_map(partial(comparer.split_component, files), components) for group in groups
        ]
    rows = sorted(filter(None, (_describe_group([files[image_id] for image_id in group]) for group in groups)))
    return [DuplicateFile(number, *row) for number, group_rows in enumerate(rows, 1) for row in group_rows]


def _propose_pairs(store: IndexStore) -> np.ndarray:
    """Return distinct pairs of image ids (N, 2), from the codes of a large index, and else from its descriptors."""
    snapshot = store.images.get_snapshot()
    if snapshot.codes:
        pairs = snapshot.codes.find_close_pairs(NEIGHBOUR_COUNT, CODE_BITS * MAX_ANGLE / np.pi, CODE_WINDOW_SIZE)
    elif blocks := list(snapshot.iterate_blocks()):
        image_ids, vectors = map(np.concatenate, zip(*blocks))
        points = l2_normalize(vectors[:, 0] - vectors.mean(0) * (len(image_ids) >= MIN_IMAGES_FOR_CENTRING))
        neighbours, scores = find_nearest(points, points, NEIGHBOUR_COUNT, skip_self=True)
        is_close = scores > np.cos(MAX_ANGLE)
        pairs = image_ids[np.column_stack([np.nonzero(is_close)[0], neighbours[is_close]])]
    else:
        return np.zeros((0, 2), np.int64)
    return np.unique(np.sort(pairs, axis=1), axis=0)


def _list_distinct_files(store: IndexStore, image_id: int, signatures: dict[str, FileSignature]) -> list[_File]:
    """Return an image's files, best first, without those edited since indexing and further links to one file."""
    files: dict[object, _File] = {}
    for path, signature in signatures.items():
        identity: object = path
        try:
            if get_file_signature(path) != signature and store.find_image_id(compute_digest(path)) != image_id:
                logger.warning("Left out %s, which has changed since it was indexed.", format_display_path(path))
                continue
            is_unreachable = False
        except UnreadableImageError:
            is_unreachable = True
        with suppress(OSError):  # a member of an archive has no inode
            status = os.stat(path)
            identity = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
        file = _File(is_unreachable, os.path.realpath(path) != path, signature[1], len(path), path, signature[0])
        files[identity] = min(file, files.get(identity, file))
    return sorted(files.values())


class _ImageComparer:
    def __init__(self, paths: dict[int, str]) -> None:
        self._paths = paths
        self._load_thumbnail = lru_cache(CACHED_THUMBNAIL_COUNT)(partial(self._load_image, THUMBNAIL_SIDE))
        self._load_detail = lru_cache(CACHED_DETAIL_COUNT)(partial(self._load_image, DETAIL_SIDE))
        self._verdicts: dict[tuple[int, int], bool] = {}

    def select_copies(self, pairs: np.ndarray) -> list[tuple[int, int]]:
        image_ids = [image_id for image_id in np.unique(pairs).tolist() if image_id in self._paths]
        results = track_progress(parallel_map(self._compute_sketches, image_ids), len(image_ids), "Reading")
        sketches = {image_id: result for image_id, result in zip(image_ids, results) if result is not None}
        if unreadable_count := len(image_ids) - len(sketches):
            logger.warning(
                "%s could not be read. Only their exact copies are found.", format_count(unreadable_count, "image")
            )
        similar_pairs = [
            (first, second)
            for first, second in pairs.tolist()
            if first in sketches and second in sketches
            if (sketches[first] @ sketches[second].T).max() >= MIN_SKETCH_CORRELATION
        ]
        verdicts = track_progress(parallel_map(self._is_copy, similar_pairs), len(similar_pairs), "Comparing")
        return [pair for pair, verdict in zip(similar_pairs, verdicts) if verdict]

    def split_component(self, files: dict[int, list[_File]], image_ids: list[int]) -> list[list[int]]:
        """Return groups that start with the image to keep, of which each other image is itself a copy.

        A chain is not enough: one greyscale copy or small thumbnail can match two different originals.
        """
        groups = []
        while image_ids:
            original_id = self._select_original(files, image_ids) if len(image_ids) > 1 else image_ids[0]
            copy_ids = {
                image_id for image_id in image_ids if image_id != original_id and self._is_copy((original_id, image_id))
            }
            groups.append([original_id, *copy_ids])
            image_ids = [image_id for image_id in image_ids if image_id != original_id and image_id not in copy_ids]
        return groups

    def _select_original(self, files: dict[int, list[_File]], image_ids: list[int]) -> int:
        """Prefer colour, then the most pixels inside any border, then no border, then the larger file."""
        is_colour, content_fractions, pixel_counts = np.zeros((3, len(image_ids)))
        for row, image_id in enumerate(image_ids):
            if (image := self._load_detail(image_id)) and (size := _read_size(self._paths[image_id])):
                is_colour[row], content_fractions[row] = not image.is_greyscale, compute_box_area(image.content_box)
                pixel_counts[row] = content_fractions[row] * size[0] * size[1]
        is_candidate = is_colour == is_colour.max()
        is_candidate &= pixel_counts >= SAME_AREA * pixel_counts[is_candidate].max()
        byte_counts = np.array([files[image_id][0].byte_count for image_id in image_ids])
        return image_ids[np.lexsort((byte_counts, content_fractions >= SAME_AREA, is_candidate))[-1]]

    def _is_copy(self, pair: tuple[int, int]) -> bool:
        key = min(pair), max(pair)
        if key not in self._verdicts:
            stages = (self._load_thumbnail, THUMBNAIL_TOLERANCE_FACTOR), (self._load_detail, 1.0)
            self._verdicts[key] = all(
                (first := load(key[0])) and (second := load(key[1])) and is_copy(first, second, tolerance_factor)
                for load, tolerance_factor in stages
            )
        return self._verdicts[key]

    def _compute_sketches(self, image_id: int) -> np.ndarray | None:
        thumbnail = self._load_thumbnail(image_id)
        return thumbnail.compute_sketches() if thumbnail else None

    def _load_image(self, max_side: int, image_id: int) -> ComparableImage | None:
        with suppress(UnreadableImageError):
            return ComparableImage(np.asarray(decode_image(self._paths[image_id], limit_long_side(max_side))))
        return None


def _find_components(image_ids: list[int], pairs: list[tuple[int, int]]) -> Iterator[list[int]]:
    neighbours, unvisited = defaultdict(list), set(image_ids)
    for first, second in pairs:
        neighbours[first].append(second)
        neighbours[second].append(first)
    while unvisited:
        component = [unvisited.pop()]
        for image_id in component:  # grows while it is traversed
            component += unvisited.intersection(neighbours[image_id])
            unvisited.difference_update(neighbours[image_id])
        yield sorted(component)


type _Row = tuple[str, Literal["exact", "near"], bool, int | None, int | None, int]


def _describe_group(files_by_image: Sequence[list[_File]]) -> list[_Row]:
    """Return the fields of `DuplicateFile` after `group`, or nothing for a single file. The first file is kept."""
    if sum(map(len, files_by_image)) < 2:
        return []
    rows: list[_Row] = []
    for files in files_by_image:
        width, height = _read_size(files[0].path) or (None, None)
        for file in files:
            is_original = not rows
            is_exact = len(files_by_image) == 1 if is_original else files is files_by_image[0]
            rows.append(
                (
                    format_display_path(file.path),
                    "exact" if is_exact else "near",
                    is_original,
                    width,
                    height,
                    file.byte_count,
                )
            )
    return sorted(rows)


def _read_size(path: str) -> tuple[int, int] | None:
    with suppress(UnreadableImageError):
        return read_upright_size(path)
    return None
