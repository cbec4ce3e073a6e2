"""An index: one SQLite file that follows directories of images and holds the model that embeds them."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, Unpack

import numpy as np
from filelock import FileLock, Timeout

from afield.common import outputs
from afield.common.errors import AfieldError
from afield.common.formatting import format_count
from afield.common.paths import is_within
from afield.common.progress import logger, track_progress
from afield.common.vectors import l2_normalize
from afield.config.reading import ReadOptions
from afield.config.runtime import RuntimeSettings
from afield.data.decoding import Box
from afield.data.sources import ImageSource, read_images
from afield.inference.encoder import BackboneSource
from afield.retrieval.hits import Hit
from afield.retrieval.index_model import IndexModel, ModelRequest
from afield.retrieval.listings import Listing, list_roots, list_sources, resolve_indexed_path
from afield.retrieval.queries import (
    Directories,
    SearchScope,
    create_not_indexed_error,
    list_root_names,
    search_images,
    validate_box,
    validate_hit_count,
)
from afield.retrieval.regions import REGION_BOXES, TILE_BOXES
from afield.retrieval.search import Expansion, RankingSettings, Searcher
from afield.retrieval.search_model import DescriptorKeywords, ModelSource, SearchModel
from afield.retrieval.synchronization import Changes, IndexSynchronizer
from afield.storage.binary_codes import BLOCK_ROWS
from afield.storage.database import is_index_file
from afield.storage.index_store import IndexStore

if TYPE_CHECKING:
    from afield.retrieval.duplicates import DuplicateFile


class Index:
    """The index at `path`, which the first `update` creates.

    Args:
        path: The index file.
        model: For a new index, a model or its directory.
        backbone: For a new index, a backbone. With no `model` either, the images decide between the built-in ones.
        regions: Give a new index region descriptors, which find small objects and return boxes.
        device: Where the networks run.
        precision: "float32" disables lower precisions.
        **descriptor: The fields of `DescriptorSettings`.

    Raises:
        AfieldError: `path` is another kind of file. Any method raises it if an existing index has another model.
    """

    def __init__(
        self,
        path: outputs.PathLike,
        model: ModelSource | None = None,
        backbone: BackboneSource | None = None,
        *,
        regions: bool = False,
        device: str = "auto",
        precision: Literal["auto", "float32"] = "auto",
        **descriptor: Unpack[DescriptorKeywords],
    ) -> None:
        self.path = outputs.validate_output_file(path, "an afield index", is_index_file)
        runtime = RuntimeSettings(device=device, precision=precision)
        self._request = ModelRequest(model, backbone, regions, runtime, descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self.store.catalog.count_files()

    def close(self) -> None:
        if "store" in vars(self):
            self.store.database.close()

    @cached_property
    def store(self) -> IndexStore:
        if not self._exists():
            raise AfieldError(f"There is no index at {self.path}. `afield index IMAGES -o {self.path}` creates one.")
        return IndexStore(self.path, TILE_BOXES, REGION_BOXES)

    @cached_property
    def searcher(self) -> Searcher:
        if self.store.is_unfinished:
            logger.warning("The last update of %s has not finished, so images may be missing from it.", self.path)
        return Searcher(self.store, self._index_model)

    @property
    def model(self) -> SearchModel:
        return self._index_model.search_model

    @property
    def has_regions(self) -> bool:
        return self.store.region_layout is not None

    @property
    def supports_text(self) -> bool:
        return self._index_model.text_encoder is not None

    @property
    def roots(self) -> list[str]:
        return list_root_names(self.store)

    def files(self) -> list[str]:
        """Return the absolute path of every indexed file."""
        catalog = self.store.catalog
        return [root.get_file_path(path) for root in catalog.list_roots() for path in catalog.list_files(root)]

    def update(
        self,
        images: ImageSource = None,
        strict: bool = False,
        ray: str | None = None,
        *,
        exclude: str | Sequence[str] = (),
        reset_exclude: bool = False,
        path_column: str | None = None,
    ) -> Changes:
        """Synchronize the index with directories and lists, and add single images. Other roots do not change.

        Args:
            images: The sources. By default, all roots of the index.
            strict: Raise for an unreadable image instead of skipping it.
            ray: The address of a Ray cluster that embeds the images, or "local".
            exclude: Globs of files and directories to leave out, now and in later updates.
            reset_exclude: Drop the globs of earlier updates.
            path_column: The column of a table that holds the paths.

        Raises:
            AfieldError: A source is missing or has no readable image.
        """
        is_new = images is not None and not self._exists()
        patterns = [] if is_new or reset_exclude else self.store.get_exclude_patterns()
        patterns = list(
            dict.fromkeys([*patterns, *([exclude] if isinstance(exclude, str) else map(os.fspath, exclude))])
        )
        options = ReadOptions(path_column=path_column, exclude=patterns)
        if images is None:
            listings = list_roots(self.store.catalog, options)
        else:
            listings = list_sources(images, options, [] if is_new else self.store.catalog.list_roots())
        if not listings:
            raise AfieldError("No images were given.")
        with self._open_for_writing(listings) as store:
            synchronizer = IndexSynchronizer(store, self._index_model, strict, ray)
            store.set_exclude_patterns(patterns)
            return synchronizer.synchronize(listings)

    def add_vectors(self, names: Sequence[str], vectors: np.ndarray) -> None:
        """Store descriptors that this index's model computed elsewhere, under names that need not be files.

        Raises:
            AfieldError: The shapes do not match, or the index has regions.
        """
        if len(names) != len(vectors):
            raise AfieldError(
                f"There are {format_count(len(names), 'name')} but {format_count(len(vectors), 'vector')}."
            )
        with self._open_for_writing([]) as store, store.database.begin_write():
            if self.has_regions:
                raise AfieldError(f"{self.path} has regions, which need the images. Use `update`.")
            store.mark_unfinished()
            root = store.catalog.get_or_create_root("", "names")
            for start in range(0, len(names), BLOCK_ROWS):
                block = self._validate_vectors(vectors[start : start + BLOCK_ROWS])
                files = [(name, (0, 0, 0)) for name in names[start : start + BLOCK_ROWS]]
                store.add_images(root, files, [hashlib.sha256(vector).digest()[:16] for vector in block], block)
            store.finish_update()

    def remove(self, path: outputs.PathLike) -> int:
        """Remove a root, or a directory or file inside one, from the index. Return the number of removed files.

        Raises:
            AfieldError: The index has no file under `path`.
        """
        catalog, removed_count = self.store.catalog, 0
        with self._open_for_writing([]) as store, store.database.begin_write():
            roots = catalog.list_roots()
            indexed_path = resolve_indexed_path(path, roots)
            for root in roots:
                is_whole_root = root.kind != "names" and is_within(root.path, indexed_path)
                files = catalog.list_files(root) if is_whole_root else catalog.list_files_under(root, indexed_path)
                catalog.unlink_files(root, files)
                removed_count += len(files)
            if not removed_count:
                raise create_not_indexed_error(store, path)
            store.mark_unfinished()
            store.finish_update()
        return removed_count

    def move(self, old: outputs.PathLike, new: outputs.PathLike) -> None:
        """Point the roots under `old` to `new`, without embedding anything.

        Raises:
            AfieldError: `new` does not exist, or there is no root under `old`.
        """
        if not os.path.exists(new):
            raise AfieldError(f"There is no file or directory {os.fspath(new)}.")
        old_path, new_path, catalog = os.path.realpath(old), os.path.realpath(new), self.store.catalog
        with self._open_for_writing([]) as store, store.database.begin_write():
            roots = [root for root in catalog.list_roots() if root.kind != "names"]
            moved = [root for root in roots if is_within(root.path, old_path)]
            if not moved and new_path not in [root.path for root in roots]:
                raise AfieldError(f"{old} is not a root of {self.path}. Its roots are: {', '.join(self.roots)}.")
            for root in moved:
                catalog.save_root(new_path + root.path[len(old_path) :], root.kind, root.id)

    def search(
        self,
        images: ImageSource = None,
        k: int = 10,
        *,
        text: str | Sequence[str] | None = None,
        box: Box | None = None,
        expand: Expansion | bool = False,
        verify: bool = False,
        exact: bool = False,
        under: Directories = None,
        strict: bool = False,
        cached: bool = True,
        exclude: Sequence[str] = (),
        path_column: str | None = None,
    ) -> list[Hit]:
        """Return the `k` best files for each query, in one list, query after query.

        Args:
            images: The query images.
            k: The number of hits for each query.
            text: One or several query texts, in place of `images`.
            box: The part of each query image to search for: x1, y1, x2, y2 in upright pixels.
            expand: Search again with the query moved toward its best hits.
            verify: Re-rank the first hits by matching local features.
            exact: Scan every descriptor, however large the index.
            under: Search only these directories.
            strict: Raise for an unreadable query instead of skipping it.
            cached: Whether the queries' features may enter the feature cache.
            exclude: Globs of query files to leave out.
            path_column: The column of a table that holds the queries' paths.

        Raises:
            AfieldError: An argument is invalid, no query is readable, or the model cannot read text.
        """
        validate_hit_count(k)
        validate_box(box)
        if (images is None) == (text is None):
            raise AfieldError("Search takes either query images or a text.")
        scope = SearchScope.create(self.store, under)
        settings = RankingSettings(k, expand, exact, scope.allowed_ids)
        if text is not None:
            if box or verify or expand:
                raise AfieldError("box, expand and verify apply to query images, not to a text.")
            texts = [text] if isinstance(text, str) else list(text)
            rankings = self.searcher.rank_texts(self._index_model.encode_texts(texts, cached), settings)
            return [hit for hits in scope.create_hits(list(zip(texts, rankings)), k, "text") for hit in hits]

        queries = read_images(images, ReadOptions(path_column=path_column, exclude=exclude))
        results = search_images(self.searcher, scope, queries, box, settings, verify, strict, cached)
        return [hit for hits in track_progress(results, len(queries), "Searching") for hit in hits]

    def search_vectors(
        self,
        vectors: np.ndarray,
        k: int = 10,
        *,
        expand: Expansion | bool = False,
        exact: bool = False,
        under: Directories = None,
        names: Sequence[str] | None = None,
    ) -> list[list[Hit]]:
        """Return a list of hits for each descriptor, which `names` may name. The other arguments are as in `search`."""
        validate_hit_count(k)
        queries, scope = self._validate_vectors(np.atleast_2d(vectors)), SearchScope.create(self.store, under)
        rankings = self.searcher.rank_descriptors(queries, RankingSettings(k, expand, exact, scope.allowed_ids))
        names = names or [f"<vector {row}>" for row in range(len(queries))]
        return scope.create_hits(list(zip(names, rankings, strict=True)), k, "vector")

    def find_duplicates(self) -> list[DuplicateFile]:
        """Return the files that have exact or near copies, group after group. Nothing is deleted."""
        from afield.retrieval.duplicates import find_duplicates

        return find_duplicates(self.searcher.store)

    def duplicates(self) -> list[list[str]]:
        """Return the groups of `find_duplicates` as sorted lists of paths."""
        groups: dict[int, list[str]] = {}
        for file in self.find_duplicates():
            groups.setdefault(file.group, []).append(file.path)
        return list(groups.values())

    @cached_property
    def _index_model(self) -> IndexModel:
        return self._request.load_model(self.store)

    def _exists(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size > 0

    def _validate_vectors(self, vectors: np.ndarray) -> np.ndarray:
        width = self.model.record["dimensions"]
        if vectors.ndim != 2 or vectors.shape[1] != width or not np.isfinite(vectors).all():
            raise AfieldError(f"Descriptors for {self.path} are rows of {width} finite numbers.")
        return l2_normalize(np.ascontiguousarray(vectors, np.float32))

    @contextmanager
    def _open_for_writing(self, listings: Sequence[Listing]) -> Iterator[IndexStore]:
        """Wait for other writers, and then create the index from `listings` or migrate it."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        real_path = Path(os.path.realpath(self.path))
        lock = FileLock(real_path.with_name(f".{real_path.name}.lock"))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logger.warning("Another process is writing %s. Waiting for it to finish.", self.path)
            lock.acquire()
        try:
            if not self._exists():
                self._request.create_index(self.path, [image for item in listings for image in item.images.values()])
            self.store.database.migrate()
            yield self.store
        finally:
            lock.release()
