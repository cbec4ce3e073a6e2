"""Synchronization of an index with its sources. Only the missing work is done, and a kill loses a few seconds of it."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from afield.common.concurrency import parallel_map
from afield.common.errors import UnreadableImageError
from afield.common.formatting import format_count
from afield.common.paths import format_display_path
from afield.common.progress import logger, track_progress
from afield.data.decoding import compute_digest, get_file_signature, read_upright_size
from afield.data.files import FileSignature
from afield.data.legacy_decoding import has_decoding_changed
from afield.data.scanning import is_excluded
from afield.data.sources import ImageInput
from afield.inference.embeddings import Embedding, record_skipped, report_skipped
from afield.retrieval.index_model import IndexModel
from afield.retrieval.listings import Listing
from afield.storage.catalog import FileEntry, Root
from afield.storage.index_store import IndexStore

COMMIT_SECONDS = 2.0
# A directory that had this many indexed files and is now empty may be a mount point, even if no update saw it mounted.
MIN_FILES_OF_UNMOUNTED_DRIVE = 5


@dataclass
class Changes:
    """The number of files that an update found in each state."""

    added: int = 0
    edited: int = 0
    renamed: int = 0
    deleted: int = 0
    unchanged: int = 0
    embedded: int = 0  # files that went through the backbone or its cache
    skipped: dict[str, str] = field(default_factory=dict)  # the error message of each unreadable file

    def __str__(self) -> str:
        counts = vars(self) | {"skipped": len(self.skipped)}
        return ", ".join(f"{count:,} {state}" for state, count in counts.items() if state != "embedded")


class _PendingFile(NamedTuple):
    image: ImageInput
    signature: FileSignature


class _UnreachableDirectory(NamedTuple):
    root: Root
    path: str
    files: dict[str, FileEntry]


class IndexSynchronizer:
    """Performs one update. Its caller holds the index's writer lock."""

    def __init__(self, store: IndexStore, model: IndexModel, strict: bool, ray_address: str | None) -> None:
        self.store, self.catalog, self.model = store, store.catalog, model
        self.strict, self.ray_address = strict, ray_address
        self.changes = Changes()
        # An image that both gains and loses a file has been renamed.
        self._gained_files: Counter[int] = Counter()
        self._lost_files: Counter[int] = Counter()
        self._unreachable_directories: list[_UnreachableDirectory] = []

    def synchronize(self, listings: Sequence[Listing]) -> Changes:
        for listing in listings:
            self._synchronize_listing(listing)
        for directory in self._unreachable_directories:
            self._keep_unreachable_files(directory)
        self.store.finish_update()
        changes = self.changes
        changes.renamed = (self._gained_files & self._lost_files).total()
        changes.added = self._gained_files.total() - changes.renamed
        changes.deleted = self._lost_files.total() - changes.renamed
        report_skipped(changes.skipped, self._gained_files.total() + changes.edited + changes.unchanged)
        return changes

    def _synchronize_listing(self, listing: Listing) -> None:
        root = self.catalog.get_or_create_root(listing.path, listing.kind)
        prefix = root.get_prefix(listing.path) or ""
        self.catalog.add_mount_points(root, [prefix + path for path in listing.scan.mount_points])
        if listing.kind == "list" and listing.options.path_column:
            self.catalog.set_path_column(root, listing.options.path_column)
        images = {prefix + name: image for name, image in listing.images.items()}
        before = self.catalog.list_files(root, prefix)
        pending = self._find_changed_files(images, before)
        if pending:
            self.store.mark_unfinished()
        unreadable = self._embed_files(root, self._link_known_content(root, pending))
        after = self.catalog.list_files(root, prefix) if pending else before
        for path in pending.keys() - unreadable:
            if path not in before:
                self._gained_files[after[path].image_id] += 1
            elif before[path].image_id == after[path].image_id:
                self.changes.unchanged += 1
            else:
                self.changes.edited += 1
        missing = {path: entry for path, entry in before.items() if path not in images} if listing.is_complete else {}
        if missing:
            self._set_aside_unreachable_files(root, prefix, listing, before, missing)
        self._unlink_files(root, missing | {path: before[path] for path in unreadable & before.keys()})
        self._upgrade_legacy_images(root, images, after, unreadable)

    def _find_changed_files(
        self, images: dict[str, ImageInput], indexed: dict[str, FileEntry]
    ) -> dict[str, _PendingFile]:
        pending = {}
        for path, image in images.items():
            try:
                signature = get_file_signature(image)
            except UnreadableImageError as error:
                record_skipped(str(image), error, self.changes.skipped, self.strict)
                continue
            if (entry := indexed.get(path)) and entry.signature == signature:
                self.changes.unchanged += 1
            else:
                pending[path] = _PendingFile(image, signature)
        return pending

    def _link_known_content(self, root: Root, pending: dict[str, _PendingFile]) -> dict[str, _PendingFile]:
        """Link the files whose content is indexed already, and return the others. Only a known size is hashed."""
        known_sizes, remaining = self.catalog.list_file_sizes() if pending else set(), dict(pending)
        paths = [path for path, file in pending.items() if file.signature[0] in known_sizes]

        def find_image_id(path: str) -> tuple[str, int | None]:
            with suppress(UnreadableImageError):
                return path, self.store.find_image_id(compute_digest(pending[path].image))
            return path, None

        for batch in _batch_by_time(track_progress(parallel_map(find_image_id, paths), len(paths), "Checking files")):
            entries = [
                (path, FileEntry(remaining.pop(path).signature, image_id)) for path, image_id in batch if image_id
            ]
            self.catalog.link_files(root, entries)
        return remaining

    def _embed_files(self, root: Root, pending: dict[str, _PendingFile]) -> set[str]:
        """Store the features of `pending`, and return the paths that could not be read."""
        unreadable: set[str] = set()
        if not pending:
            return unreadable
        results = self.model.stream_embeddings([file.image for file in pending.values()], self.ray_address)
        description = f"Indexing {format_count(len(pending), 'image')}"
        for batch in _batch_by_time(track_progress(zip(pending, results, strict=True), len(pending), description)):
            embeddings, image_sizes, errors = {}, [], {}
            for path, result in batch:
                try:
                    if not isinstance(result, Embedding):
                        raise result
                    if self.model.region_encoder:
                        image_sizes.append(read_upright_size(pending[path].image))
                    embeddings[path] = result
                except UnreadableImageError as error:
                    errors[path] = error
            if embeddings:
                features = np.stack([embedding.vector for embedding in embeddings.values()])
                files = [(path, pending[path].signature) for path in embeddings]
                digests = [embedding.digest for embedding in embeddings.values()]
                self.store.add_images(root, files, digests, *self.model.create_records(features, image_sizes))
                self.store.refit_statistics(is_final=False)
                self.changes.embedded += len(embeddings)
            for path, reason in errors.items():
                image = pending[path].image
                record_skipped(image if isinstance(image, str) else path, reason, self.changes.skipped, self.strict)
            unreadable.update(errors)
        return unreadable

    def _upgrade_legacy_images(
        self, root: Root, images: dict[str, ImageInput], indexed: dict[str, FileEntry], unreadable: set[str]
    ) -> None:
        """Embed again the files that the decoder of format version 1 read as other pixels."""
        if not (legacy_ids := self.store.list_legacy_ids()):
            return
        files = {
            entry.image_id: (path, image)
            for path, image in images.items()
            if isinstance(image, str) and (entry := indexed.get(path)) and entry.image_id in legacy_ids
            if path not in unreadable and image not in self.changes.skipped
        }
        checks = parallel_map(has_decoding_changed, [image for _, image in files.values()])
        has_changed = dict(zip(files, track_progress(checks, len(files), "Checking files for the new decoder")))
        self.store.clear_legacy_ids(image_id for image_id in files if not has_changed[image_id])
        changed = (file for image_id, file in files.items() if has_changed[image_id])
        if pending := {path: _PendingFile(image, indexed[path].signature) for path, image in changed}:
            logger.info(
                "Embedding %s again, whose pixels this release reads differently.", format_count(len(pending), "file")
            )
            self.store.mark_unfinished()
            self._embed_files(root, pending)

    def _set_aside_unreachable_files(
        self, root: Root, prefix: str, listing: Listing, indexed: dict[str, FileEntry], missing: dict[str, FileEntry]
    ) -> None:
        """Take out of `missing` the files of directories that cannot be opened or whose drive is not mounted."""
        unmounted = set(self.catalog.list_mount_points(root)) - {prefix + path for path in listing.scan.mount_points}
        min_file_counts = {prefix + path: MIN_FILES_OF_UNMOUNTED_DRIVE for path in listing.scan.empty_directories}
        min_file_counts |= dict.fromkeys([*unmounted, *(prefix + path for path in listing.scan.inaccessible_paths)], 1)
        for directory, min_file_count in sorted(min_file_counts.items()):
            path = root.get_file_path(directory)
            files = self.catalog.list_files_under(root, path).keys() & indexed.keys()
            is_absent = len(files) >= min_file_count and files <= missing.keys()
            if is_absent and not is_excluded(directory, listing.options.exclude, root.path):
                entries = {file: missing.pop(file) for file in files}
                self._unreachable_directories.append(_UnreachableDirectory(root, path, entries))

    def _keep_unreachable_files(self, directory: _UnreachableDirectory) -> None:
        """Keep the directory's files, unless this update found all of them under other paths."""
        if all(self._gained_files[entry.image_id] for entry in directory.files.values()):
            self._unlink_files(directory.root, directory.files)
            return
        path = format_display_path(directory.path)
        logger.warning(
            "Kept %s of %s, which is empty or cannot be read. If its drive is not merely unmounted, run: "
            "afield index -o %s --remove %s",
            format_count(len(directory.files), "indexed file"),
            path,
            os.fspath(self.store.database.path),
            path,
        )

    def _unlink_files(self, root: Root, files: dict[str, FileEntry]) -> None:
        if files:
            self.store.mark_unfinished()
            self.catalog.unlink_files(root, files)
            self._lost_files.update(entry.image_id for entry in files.values())


def _batch_by_time[T](items: Iterable[T]) -> Iterator[list[T]]:
    """Yield `items` in lists, one for every `COMMIT_SECONDS`."""
    batch, start_time = [], time.monotonic()
    for item in items:
        batch.append(item)
        if time.monotonic() - start_time > COMMIT_SECONDS:
            yield batch
            batch, start_time = [], time.monotonic()
    if batch:
        yield batch
