"""Sign-bit codes. A Hamming scan over them selects a shortlist, which exact scores then order.

The code of vector `v` of image `id` is number `id * vectors_per_image + v`. Codes are stored in blocks of `BLOCK_ROWS`,
so that a million of them load in a few hundred reads.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from afield.common.arrays import deserialize_arrays, serialize_arrays
from afield.common.concurrency import parallel_map
from afield.storage.database import IndexDatabase

BLOCK_ROWS = 4096
CODE_BITS = 768
CODE_BYTES = CODE_BITS // 8
MIN_ROWS_PER_THREAD = 100_000
SCAN_ROWS = 65_536  # at a time, so that their distances stay in the CPU cache


@dataclass(frozen=True)
class BinaryQuantizer:
    """Takes signs after centring and a random rotation, without which GeM's positive channels would give only ones."""

    centre: np.ndarray
    rotation: np.ndarray
    image_count: int  # of the index when it was fitted

    @classmethod
    def fit(cls, sample: np.ndarray, image_count: int) -> Self:
        generator, width = np.random.default_rng(0), sample.shape[1]
        shape = width, min(width, CODE_BITS)
        bases = [np.linalg.qr(generator.normal(size=shape))[0] for _ in range(-(-CODE_BITS // width))]
        return cls(sample.mean(0), np.hstack(bases)[:, :CODE_BITS].astype(np.float32), image_count)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = deserialize_arrays(content)
        return cls(arrays["centre"], arrays["rotation"], int(arrays["rows"].item()))

    def to_bytes(self) -> bytes:
        return serialize_arrays({"centre": self.centre, "rotation": self.rotation, "rows": np.array(self.image_count)})

    def encode_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return the codes (…, CODE_BYTES) of `vectors` (…, D)."""
        centred = vectors.reshape(-1, len(self.centre)) - self.centre
        # After a product, BLAS threads spin on the cores that the scan for a single query is about to need.
        rotated = np.einsum("nd,db->nb", centred, self.rotation) if len(centred) == 1 else centred @ self.rotation
        return np.packbits(rotated > 0, axis=1).reshape(*vectors.shape[:-1], CODE_BYTES)


@dataclass(frozen=True)
class CodeTable:
    """The stored codes of one table of vectors."""

    database: IndexDatabase
    name: str
    vectors_per_image: int

    def write_codes(self, image_ids: np.ndarray, codes: np.ndarray | None) -> None:
        """Store `codes` (images, vectors_per_image, CODE_BYTES), or with None mark those images as deleted."""
        numbers = (image_ids[:, None] * self.vectors_per_image + np.arange(self.vectors_per_image)).ravel()
        blocks, rows = np.divmod(numbers, BLOCK_ROWS)
        with self.database.begin_write() as connection:
            for block in np.unique(blocks).tolist():
                stored = connection.execute(f"SELECT live, bits FROM {self.name} WHERE block = ?", (block,)).fetchone()
                is_live, bits = map(bytearray, stored or (BLOCK_ROWS, BLOCK_ROWS * CODE_BYTES))
                selected = np.flatnonzero(blocks == block)
                np.frombuffer(is_live, bool)[rows[selected]] = codes is not None
                block_codes = np.frombuffer(bits, np.uint8).reshape(BLOCK_ROWS, CODE_BYTES)
                block_codes[rows[selected]] = 0 if codes is None else codes.reshape(-1, CODE_BYTES)[selected]
                connection.execute(f"REPLACE INTO {self.name} VALUES (?, ?, ?)", (block, is_live, bits))

    def load_codes(self) -> LoadedCodes:
        with self.database.begin_read() as connection:
            block_count = connection.execute(f"SELECT coalesce(max(block) + 1, 0) FROM {self.name}").fetchone()[0]
            image_count = -(-block_count * BLOCK_ROWS // self.vectors_per_image)
            words = np.zeros((CODE_BITS // 64, image_count * self.vectors_per_image), np.uint64)
            is_live = np.zeros(words.shape[1], bool)
            for block, flags, bits in connection.execute(f"SELECT block, live, bits FROM {self.name}"):
                rows = slice(block * BLOCK_ROWS, (block + 1) * BLOCK_ROWS)
                is_live[rows] = np.frombuffer(flags, bool)
                words[:, rows] = np.frombuffer(bits, np.uint64).reshape(BLOCK_ROWS, -1).T
        return LoadedCodes(words, np.flatnonzero(~is_live[:: self.vectors_per_image]), self.vectors_per_image)


@dataclass(frozen=True)
class LoadedCodes:
    words: np.ndarray  # (CODE_BITS / 64, codes): transposed, so that the scan of each word is contiguous
    absent_ids: np.ndarray
    vectors_per_image: int

    def find_shortlist(
        self, code: np.ndarray, size: int, allowed_ids: np.ndarray | None, thread_count: int
    ) -> np.ndarray:
        """Return the ids of the `size` images that have the codes nearest to `code`."""
        distances = self._compute_distances(code.view(np.uint64), thread_count)
        if self.vectors_per_image > 1:
            distances = distances.reshape(-1, self.vectors_per_image).min(1)
        distances[self.absent_ids] = CODE_BITS + 1
        if allowed_ids is not None:
            allowed_ids = allowed_ids[allowed_ids < len(distances)]  # an update may have added images since loading
            distances = distances[allowed_ids]
        # Any `size` distances bound the largest one needed, and a comparison is much faster than a full partition.
        sample = distances[:: max(1, len(distances) // (64 * size))]
        bound = np.partition(sample, size)[size] if len(sample) > size else CODE_BITS
        candidates = np.flatnonzero(distances <= min(bound, CODE_BITS))
        nearest = candidates[np.argsort(distances[candidates], kind="stable")[:size]]
        return nearest if allowed_ids is None else allowed_ids[nearest]

    def find_close_pairs(self, neighbour_count: int, max_distance: float, window_size: int) -> np.ndarray:
        """Return pairs of ids (N, 2) whose first codes are close, at most `neighbour_count` for each id.

        Sorting by each run of 64 bits puts close codes within `window_size` positions of each other.
        """
        words = self.words[:, :: self.vectors_per_image]
        ids = np.delete(np.arange(words.shape[1]), self.absent_ids)
        words = np.ascontiguousarray(words[:, ids].T)
        distances = np.full((len(ids), neighbour_count), max_distance)
        neighbours = np.full(distances.shape, -1)

        def insert_neighbours(rows: np.ndarray, others: np.ndarray, pair_distances: np.ndarray) -> None:
            slots = distances[rows].argmax(1)
            is_closer = (pair_distances < distances[rows, slots]) & (neighbours[rows] != others[:, None]).all(1)
            cells = rows[is_closer], slots[is_closer]
            distances[cells], neighbours[cells] = pair_distances[is_closer], others[is_closer]

        for start in range(CODE_BYTES - 7):
            order = np.argsort(words.view(np.uint8)[:, start : start + 8].copy().view(">u8")[:, 0])
            sorted_words = words[order]
            for gap in range(1, window_size + 1):
                pair_distances = np.bitwise_count(sorted_words[gap:] ^ sorted_words[:-gap]).sum(1)
                close = np.flatnonzero(pair_distances < max_distance)
                insert_neighbours(order[close], order[close + gap], pair_distances[close])
                insert_neighbours(order[close + gap], order[close], pair_distances[close])
        rows, slots = np.nonzero(neighbours >= 0)
        return ids[np.column_stack([rows, neighbours[rows, slots]])]

    def _compute_distances(self, query_words: np.ndarray, thread_count: int) -> np.ndarray:
        distances = np.zeros(self.words.shape[1], np.uint16)

        def scan_rows(starts: Iterable[int]) -> None:
            for start in starts:
                rows = slice(start, start + SCAN_ROWS)
                for query_word, words in zip(query_words, self.words[:, rows]):
                    distances[rows] += np.bitwise_count(words ^ query_word)

        thread_count = max(1, min(thread_count, len(distances) // MIN_ROWS_PER_THREAD))
        starts = range(0, len(distances), SCAN_ROWS)
        list(parallel_map(scan_rows, [starts[index::thread_count] for index in range(thread_count)]))
        return distances
