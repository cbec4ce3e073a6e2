"""All tables of an index, changed together so that every commit is consistent."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from afield.common import outputs
from afield.data.files import FileSignature
from afield.storage.catalog import FileEntry, IndexCatalog, Root
from afield.storage.database import IN_IDS, IndexDatabase, encode_ids
from afield.storage.model_artifact import ModelArtifact
from afield.storage.vector_index import IMAGE_TABLE, REGION_TABLE, TILE_TABLE, VectorIndex

UNFINISHED_KEY = "unswept"
LAST_ID_KEY = "last_id"
EXCLUDE_KEY = "exclude"
REGION_LAYOUT_KEY = "regions/layout"


class RegionRecords(NamedTuple):
    """What an index with regions stores besides the descriptors. The first axis is the image."""

    tiles: np.ndarray
    regions: np.ndarray
    patches: np.ndarray  # int8
    image_sizes: Sequence[tuple[int, int]]


class StoredPatches(NamedTuple):
    image_size: tuple[int, int]  # upright width and height
    values: np.ndarray  # int8, flat


def create_index_file(path: Path, model: ModelArtifact, region_layout: bytes | None) -> None:
    """Write an empty index, which counts as unfinished until its first update ends."""
    metadata = {f"model/{name}": content for name, content in model.to_files().items()} | {UNFINISHED_KEY: b"1"}
    with outputs.replace_atomically(path) as partial_path:
        database = IndexDatabase(partial_path, create=True)
        database.set_metadata(metadata | ({REGION_LAYOUT_KEY: region_layout} if region_layout else {}))
        database.close()


class IndexStore:
    """An open index file. Only one store at a time may write, which the caller ensures with a file lock.

    An image is a distinct file content. Its id is never reused, so a search that runs during an update cannot report
    one image's score under the path of another.
    """

    def __init__(self, path: Path, tile_boxes: np.ndarray, region_boxes: np.ndarray) -> None:
        self.database = IndexDatabase(path)
        self.catalog = IndexCatalog(self.database)
        self.images = VectorIndex(self.database, IMAGE_TABLE)
        self.tiles = VectorIndex(self.database, TILE_TABLE, tile_boxes)
        self.regions = VectorIndex(self.database, REGION_TABLE, region_boxes)
        self.region_layout = self.database.get_metadata(REGION_LAYOUT_KEY)
        self._indexes = [self.images, self.tiles, self.regions] if self.region_layout else [self.images]

    def load_model(self) -> ModelArtifact:
        return ModelArtifact.from_files(
            lambda name: self.database.get_metadata(f"model/{name}") or b"", self.database.path
        )

    @property
    def is_unfinished(self) -> bool:
        """Whether an update is running or was interrupted."""
        return bool(self.database.get_metadata(UNFINISHED_KEY))

    def mark_unfinished(self) -> None:
        self.database.set_metadata({UNFINISHED_KEY: b"1"})

    def finish_update(self) -> None:
        """Delete the images and roots that have no file, and refit the statistics."""
        if not self.is_unfinished:
            return
        rows = self.database.fetch_rows("SELECT id FROM vectors EXCEPT SELECT vector FROM files")
        unused_ids = [row[0] for row in rows]
        with self.database.begin_write() as connection:
            self.database.set_metadata({LAST_ID_KEY: str(self._get_last_id()).encode()})
            for index in self._indexes:
                index.delete_vectors(unused_ids)
            for table_name in "patches", "legacy_vectors":
                connection.execute(f"DELETE FROM {table_name} WHERE id {IN_IDS}", encode_ids(unused_ids))
            self.catalog.delete_empty_roots()
        self.refit_statistics(is_final=True)
        self.database.delete_metadata(UNFINISHED_KEY)

    def refit_statistics(self, is_final: bool) -> None:
        for index in self._indexes:
            index.refit_statistics(is_final)

    def add_images(
        self,
        root: Root,
        files: Sequence[tuple[str, FileSignature]],
        digests: Sequence[bytes],
        descriptors: np.ndarray,
        regions: RegionRecords | None = None,
    ) -> None:
        """Store the features of each file in one transaction. They replace those of an image with the same digest."""
        with self.database.begin_write() as connection:
            last_id, ids_by_digest = self._get_last_id(), {}
            for digest in dict.fromkeys(digests):
                ids_by_digest[digest] = self.find_image_id(digest) or (last_id := last_id + 1)
            image_ids = [ids_by_digest[digest] for digest in digests]
            self.images.add_vectors(image_ids, digests, descriptors[:, None])
            if regions:
                self.tiles.add_vectors(image_ids, digests, regions.tiles)
                self.regions.add_vectors(image_ids, digests, regions.regions)
                rows = zip(image_ids, *zip(*regions.image_sizes), map(np.ndarray.tobytes, regions.patches))
                connection.executemany("REPLACE INTO patches VALUES (?, ?, ?, ?)", rows)
            self.clear_legacy_ids(image_ids)
            entries = ((path, FileEntry(signature, image_id)) for (path, signature), image_id in zip(files, image_ids))
            self.catalog.link_files(root, entries)

    def find_image_id(self, digest: bytes) -> int | None:
        row = self.database.fetch_row("SELECT id FROM vectors WHERE digest = ?", digest)
        return row[0] if row else None

    def read_patches(self, image_ids: Iterable[int]) -> dict[int, StoredPatches]:
        query = f"SELECT id, width, height, data FROM patches WHERE id {IN_IDS}"
        rows = self.database.fetch_rows(query, *encode_ids(image_ids))
        return {row[0]: StoredPatches(row[1:3], np.frombuffer(row[3], np.int8)) for row in rows}

    def read_image_sizes(self, image_ids: Iterable[int]) -> dict[int, tuple[int, int]]:
        query = f"SELECT id, width, height FROM patches WHERE id {IN_IDS}"
        return {row[0]: row[1:] for row in self.database.fetch_rows(query, *encode_ids(image_ids))}

    def list_legacy_ids(self) -> set[int]:
        """Return the images that the decoder of format version 1 read, and that no update has checked since."""
        return {row[0] for row in self.database.fetch_rows("SELECT id FROM legacy_vectors")}

    def clear_legacy_ids(self, image_ids: Iterable[int]) -> None:
        with self.database.begin_write() as connection:
            connection.execute(f"DELETE FROM legacy_vectors WHERE id {IN_IDS}", encode_ids(image_ids))

    def get_exclude_patterns(self) -> list[str]:
        return json.loads(self.database.get_metadata(EXCLUDE_KEY) or b"[]")

    def set_exclude_patterns(self, patterns: Sequence[str]) -> None:
        self.database.set_metadata({EXCLUDE_KEY: json.dumps(list(patterns)).encode()})

    def _get_last_id(self) -> int:
        largest_id = self.database.fetch_rows("SELECT coalesce(max(id), 0) FROM vectors")[0][0]
        return max(largest_id, int(self.database.get_metadata(LAST_ID_KEY) or 0))
