"""Nearest-neighbour search over one table of an index, which holds one or several vectors for each image."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from afield.common.concurrency import get_thread_count, parallel_map
from afield.common.vectors import Ranking, find_nearest, iterate_score_blocks, l2_normalize, select_top_k
from afield.storage.binary_codes import BLOCK_ROWS, BinaryQuantizer, CodeTable, LoadedCodes
from afield.storage.collection_whitening import CollectionWhitening
from afield.storage.database import IN_IDS, IndexDatabase, encode_ids

MIN_ROWS_FOR_CODES = 20_000  # below this, an exact scan takes a few milliseconds
SAMPLE_ROWS = 8192  # for the whitening and the quantizer
SHORTLIST_SIZE = 400
WHOLE_IMAGE_BOXES = np.array([[0.0, 0.0, 1.0, 1.0]])


@dataclass(frozen=True)
class VectorTable:
    """Where and how vectors are stored. A whitened table stores int8, and any other float16."""

    name: str
    code_table_name: str
    quantizer_key: str
    whitening_key: str = ""


IMAGE_TABLE = VectorTable("vectors", "codes", "coder")
TILE_TABLE = VectorTable("tiles", "tile_codes", "tiles/quantizer")
REGION_TABLE = VectorTable("regions", "region_codes", "regions/quantizer", "regions/whitening")


class VectorMatches(NamedTuple):
    """Images in descending order of score, each with the box of its best vector in fractions of its sides."""

    image_ids: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray


class ImageVectors(NamedTuple):
    image_ids: np.ndarray
    vectors: np.ndarray  # (images, vectors per image, D), of unit length


class VectorIndex:
    """Stores and searches the vectors of `table`. Vector `v` of each image describes `boxes[v]`.

    Each read is a short transaction of its own, so that no computation delays a writer.
    """

    def __init__(self, database: IndexDatabase, table: VectorTable, boxes: np.ndarray = WHOLE_IMAGE_BOXES) -> None:
        self.database, self.table, self.boxes = database, table, boxes
        self._code_table = CodeTable(database, table.code_table_name, len(boxes))
        self._images_per_block = max(1, BLOCK_ROWS // len(boxes))
        self._snapshot: VectorSnapshot | None = None
        self._snapshot_lock = threading.Lock()

    def add_vectors(self, image_ids: Sequence[int], digests: Sequence[bytes], vectors: np.ndarray) -> None:
        """Insert or replace the unit `vectors` (images, vectors per image, D) and their codes."""
        rows = zip(image_ids, map(bytes, self._quantize_values(vectors)), digests)
        with self.database.begin_write() as connection:
            if self.table == IMAGE_TABLE:
                connection.executemany("REPLACE INTO vectors (id, data, digest) VALUES (?, ?, ?)", rows)
            else:
                connection.executemany(f"REPLACE INTO {self.table.name} VALUES (?, ?)", (row[:2] for row in rows))
            if quantizer := self.load_quantizer():
                whitening = self.load_whitening()
                codes = quantizer.encode_vectors(whitening.transform(vectors) if whitening else vectors)
                self._code_table.write_codes(np.array(image_ids), codes)

    def delete_vectors(self, image_ids: Sequence[int]) -> None:
        with self.database.begin_write() as connection:
            connection.execute(f"DELETE FROM {self.table.name} WHERE id {IN_IDS}", encode_ids(image_ids))
            if self.database.get_metadata(self.table.quantizer_key):
                self._code_table.write_codes(np.array(image_ids, np.int64), None)

    def refit_statistics(self, is_final: bool) -> None:
        """Fit the whitening and the codes once the table is large, and again each time it has doubled.

        The whitening of a small table is fitted whenever `is_final`. The caller must be the only writer.
        """
        image_count, quantizer = self.count_images(), self.load_quantizer()
        needs_codes = image_count >= 2 * quantizer.image_count if quantizer else self._is_large(image_count)
        if not (needs_codes or (is_final and self.table.whitening_key and image_count and not quantizer)):
            return
        sample = self.read_sample()
        whitening = CollectionWhitening.fit(sample) if self.table.whitening_key else None
        metadata = {self.table.whitening_key: whitening.to_bytes()} if whitening else {}
        code_blocks = []
        if needs_codes:
            quantizer = BinaryQuantizer.fit(whitening.transform(sample) if whitening else sample, image_count)
            metadata[self.table.quantizer_key] = quantizer.to_bytes()
            code_blocks = [(ids, quantizer.encode_vectors(vectors)) for ids, vectors in self.read_blocks(whitening)]
        with self.database.begin_write():
            self.database.set_metadata(metadata)
            for image_ids, codes in code_blocks:
                self._code_table.write_codes(image_ids, codes)

    def get_snapshot(self) -> VectorSnapshot:
        """Return the searchable state, which stays in memory until the database changes."""
        with self._snapshot_lock, self.database.begin_read():
            revision = self.database.get_revision()
            if self._snapshot is None or self._snapshot.revision != revision:
                quantizer = self.load_quantizer()
                codes = self._code_table.load_codes() if quantizer else None
                image_count = quantizer.image_count if quantizer else self.count_images()
                is_small = not quantizer and not self._is_large(image_count)
                self._snapshot = VectorSnapshot(
                    self, revision, quantizer, codes, self.load_whitening(), image_count, is_small
                )
            return self._snapshot

    def search_vectors(
        self, queries: np.ndarray, k: int, exact: bool = False, allowed_ids: np.ndarray | None = None
    ) -> list[VectorMatches]:
        """Return the `k` best images for each of the unit vectors `queries`, among `allowed_ids` if given."""
        snapshot = self.get_snapshot()
        return snapshot.search(snapshot.transform(queries), k, exact, allowed_ids)

    def count_images(self) -> int:
        return self.database.fetch_rows("SELECT count(*) FROM vectors")[0][0]

    def load_quantizer(self) -> BinaryQuantizer | None:
        content = self.database.get_metadata(self.table.quantizer_key)
        return BinaryQuantizer.from_bytes(content) if content else None

    def load_whitening(self) -> CollectionWhitening | None:
        content = self.database.get_metadata(self.table.whitening_key)
        return CollectionWhitening.from_bytes(content) if content else None

    def read_vectors(self, image_ids: np.ndarray, whitening: CollectionWhitening | None = None) -> ImageVectors:
        """Return the vectors of those of `image_ids` that exist, in ascending order of id."""
        query = f"SELECT id, data FROM {self.table.name} WHERE id {IN_IDS} ORDER BY id"
        if not (rows := self.database.fetch_rows(query, *encode_ids(image_ids))):
            return ImageVectors(np.zeros(0, np.int64), np.zeros((0, len(self.boxes), 0), np.float32))
        values = np.frombuffer(b"".join(data for _, data in rows), np.int8 if self.table.whitening_key else np.float16)
        vectors = values.reshape(len(rows), len(self.boxes), -1).astype(np.float32)
        if self.table.whitening_key:
            vectors = l2_normalize(vectors)
        return ImageVectors(np.array([row[0] for row in rows]), whitening.transform(vectors) if whitening else vectors)

    def read_blocks(
        self, whitening: CollectionWhitening | None = None, image_ids: np.ndarray | None = None
    ) -> Iterator[ImageVectors]:
        """Yield the vectors of `image_ids`, or of all images, in blocks of bounded size."""
        if image_ids is None:
            image_ids = np.arange(1, self.database.fetch_rows("SELECT coalesce(max(id), 0) FROM vectors")[0][0] + 1)
        for start in range(0, len(image_ids), self._images_per_block):
            block = self.read_vectors(image_ids[start : start + self._images_per_block], whitening)
            if len(block.image_ids):
                yield block

    def read_sample(self) -> np.ndarray:
        """Return up to `SAMPLE_ROWS` stored vectors. Digest order is random, and independent of file names."""
        image_count = SAMPLE_ROWS // min(len(self.boxes), 16)  # many images matter more than all regions of each
        rows = self.database.fetch_rows("SELECT id FROM vectors ORDER BY digest LIMIT ?", image_count)
        image_ids = np.array([row[0] for row in rows])
        stored = self.read_vectors(image_ids)
        vectors = stored.vectors[np.argsort(np.argsort(image_ids[np.isin(image_ids, stored.image_ids)]))]
        vectors = vectors.reshape(-1, vectors.shape[-1])
        return vectors[np.random.default_rng(0).permutation(len(vectors))[:SAMPLE_ROWS]]

    def _is_large(self, image_count: int) -> bool:
        return image_count * len(self.boxes) >= MIN_ROWS_FOR_CODES

    def _quantize_values(self, vectors: np.ndarray) -> np.ndarray:
        if not self.table.whitening_key:
            return np.ascontiguousarray(vectors, np.float16)
        peaks = np.maximum(np.abs(vectors).max(-1, keepdims=True), 1e-12)
        return np.ascontiguousarray(np.round(vectors * (127 / peaks)), np.int8)


@dataclass(frozen=True)
class VectorSnapshot:
    """The codes and statistics of a `VectorIndex` at one revision. Its methods take vectors after `transform`."""

    index: VectorIndex
    revision: tuple[int, int]
    quantizer: BinaryQuantizer | None
    codes: LoadedCodes | None
    stored_whitening: CollectionWhitening | None
    image_count: int  # with codes, as of their last fit
    is_small: bool

    @cached_property
    def mean_vector(self) -> np.ndarray:
        """The mean of the transformed vectors, of which there must be some."""
        if self.quantizer:
            return self.quantizer.centre
        return np.concatenate([vectors.mean(1) for _, vectors in self.iterate_blocks()]).mean(0)

    def transform(self, vectors: np.ndarray) -> np.ndarray:
        return self._whitening.transform(vectors) if self._whitening else vectors

    def read_vectors(self, image_ids: np.ndarray) -> ImageVectors:
        return self.index.read_vectors(image_ids, self._whitening)

    def iterate_blocks(self, image_ids: np.ndarray | None = None) -> Iterator[ImageVectors]:
        if self.is_small and image_ids is None:
            return iter(self._blocks_in_memory)
        return self.index.read_blocks(self._whitening, image_ids)

    def search(
        self,
        queries: np.ndarray,
        k: int,
        exact: bool = False,
        allowed_ids: np.ndarray | None = None,
        shortlist_size: int = SHORTLIST_SIZE,
    ) -> list[VectorMatches]:
        size, quantizer, codes = max(shortlist_size, 4 * k), self.quantizer, self.codes
        if self.index.table.whitening_key:  # rescoring an image whitens all of its vectors, which dominates a query
            size //= 2
        if exact or not (quantizer and codes) or (allowed_ids is not None and len(allowed_ids) <= size):
            return self._scan(queries, k, self.iterate_blocks(allowed_ids))
        thread_count = 1 if len(queries) > 1 else get_thread_count()

        def search_shortlist(query: np.ndarray) -> VectorMatches:
            shortlist = codes.find_shortlist(quantizer.encode_vectors(query), size, allowed_ids, thread_count)
            return self._scan(query[None], k, self.iterate_blocks(np.sort(shortlist)))[0]

        return list(parallel_map(search_shortlist, queries))

    @cached_property
    def _whitening(self) -> CollectionWhitening | None:
        if self.stored_whitening or not self.index.table.whitening_key or not self.index.count_images():
            return self.stored_whitening
        return CollectionWhitening.fit(self.index.read_sample())  # the first update has not finished

    @cached_property
    def _blocks_in_memory(self) -> list[ImageVectors]:
        blocks = list(self.index.read_blocks(self._whitening))
        return [ImageVectors(*map(np.concatenate, zip(*blocks)))] if blocks else []

    def _scan(self, queries: np.ndarray, k: int, blocks: Iterator[ImageVectors]) -> list[VectorMatches]:
        vector_count = len(self.index.boxes)
        numbers, scores = np.zeros((len(queries), 0), np.int64), np.zeros((len(queries), 0), np.float32)
        for image_ids, vectors in blocks:
            rows, block_scores = _find_best_vectors(queries, vectors, k)
            block_numbers = image_ids[rows // vector_count] * vector_count + rows % vector_count
            numbers, scores = select_top_k(np.hstack([numbers, block_numbers]), np.hstack([scores, block_scores]), k)
        return [
            VectorMatches(row // vector_count, self.index.boxes[row % vector_count], row_scores)
            for row, row_scores in zip(numbers, scores)
        ]


def _find_best_vectors(queries: np.ndarray, vectors: np.ndarray, k: int) -> Ranking:
    """Return the flat indices and the scores of the best vector of each query's `k` best images."""
    image_count, vector_count, width = vectors.shape
    if vector_count == 1 and len(queries) > 1:
        return find_nearest(queries, vectors[:, 0], k)
    flat = vectors.reshape(-1, width)
    # For a single query einsum avoids BLAS, whose threads would spin on the cores of the next scan.
    blocks = [(0, np.einsum("qd,nd->qn", queries, flat))] if len(queries) == 1 else iterate_score_blocks(queries, flat)
    rankings = []
    for _, block in blocks:
        scores = block.reshape(-1, image_count, vector_count)
        rankings.append(select_top_k(np.arange(image_count) * vector_count + scores.argmax(2), scores.max(2), k))
    return np.vstack([rows for rows, _ in rankings]), np.vstack([scores for _, scores in rankings])
