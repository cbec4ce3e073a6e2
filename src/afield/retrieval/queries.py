"""From the arguments of a search to its hits: validation, the restriction to directories, and the paths and boxes."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, islice
from typing import Self

import numpy as np

from afield.common import limits
from afield.common.errors import AfieldError
from afield.common.outputs import PathLike
from afield.common.paths import format_display_path, is_within
from afield.data.decoding import Box
from afield.data.sources import UnlabelledImages
from afield.retrieval.hits import Hit, QueryKind
from afield.retrieval.listings import resolve_indexed_path
from afield.retrieval.search import QUERY_BATCH_SIZE, RankedImages, RankingSettings, Searcher
from afield.storage.index_store import IndexStore

type Directories = PathLike | Sequence[PathLike] | None


def validate_hit_count(k: int) -> None:
    if k < 1:
        raise AfieldError(f"k must be at least 1, not {k}.")
    limits.check_limit(k, limits.MAX_HITS, "Hits a query")


def validate_box(box: Box | None) -> None:
    if box is not None and not (len(box) == 4 and all(map(math.isfinite, box)) and box[0] < box[2] and box[1] < box[3]):
        raise AfieldError(f"box must be x1, y1, x2, y2 in pixels, with x1 < x2 and y1 < y2, not {tuple(box)}.")


def list_root_names(store: IndexStore) -> list[str]:
    return [format_display_path(root.path) for root in store.catalog.list_roots() if root.kind != "names"]


def create_not_indexed_error(store: IndexStore, path: PathLike) -> AfieldError:
    root_names = ", ".join(list_root_names(store))
    return AfieldError(f"{store.database.path} holds nothing under {os.fspath(path)}. Its roots are: {root_names}.")


@dataclass(frozen=True)
class SearchScope:
    """The files that a search may return: those under `directories`, or all if there are none."""

    store: IndexStore
    directories: Sequence[str] = ()
    allowed_ids: np.ndarray | None = None

    @classmethod
    def create(cls, store: IndexStore, under: Directories) -> Self:
        """Raise `AfieldError` if the index has no file under one of the paths `under`."""
        if not (paths := [under] if isinstance(under, str | os.PathLike) else list(under or ())):
            return cls(store)
        roots, image_ids = store.catalog.list_roots(), set[int]()
        directories = [resolve_indexed_path(path, roots) for path in paths]
        for path, directory in zip(paths, directories):
            entries = [entry for root in roots for entry in store.catalog.list_files_under(root, directory).values()]
            if not entries:
                raise create_not_indexed_error(store, path)
            image_ids.update(entry.image_id for entry in entries)
        return cls(store, directories, np.array(sorted(image_ids), np.int64))

    def create_hits(
        self, rankings: Sequence[tuple[str, RankedImages]], k: int, query_kind: QueryKind, query_box: Box | None = None
    ) -> list[list[Hit]]:
        """Return the first `k` files of each query's ranking. An image may have several files."""
        image_ids = {image_id for _, ranking in rankings for image_id in ranking.image_ids.tolist()}
        image_sizes = self.store.read_image_sizes(image_ids) if self.store.region_layout else {}
        paths = {
            image_id: [format_display_path(path) for path in files if self._contains(path)]
            for image_id, files in self.store.catalog.find_files(image_ids).items()
        }

        def iterate_hits(query: str, ranking: RankedImages) -> Iterator[Hit]:
            rank, scores = 0, ranking.scores.clip(-1, 1).tolist()
            for position, (image_id, is_likely) in enumerate(
                zip(ranking.image_ids.tolist(), ranking.is_likely.tolist())
            ):
                x1 = y1 = x2 = y2 = None
                if ranking.boxes is not None and image_id in image_sizes:
                    x1, y1, x2, y2 = _convert_to_pixels(ranking.boxes[position], image_sizes[image_id])
                for path in paths.get(image_id, ()):
                    rank += 1
                    yield Hit(
                        query, rank, path, scores[position], None, "likely" if is_likely else "no match", (),
                        x1, y1, x2, y2, query_kind, query_box,
                    )  # fmt: skip

        return [list(islice(iterate_hits(query, ranking), k)) for query, ranking in rankings]

    def _contains(self, path: str) -> bool:
        return not self.directories or any(is_within(path, directory) for directory in self.directories)


def search_images(
    searcher: Searcher,
    scope: SearchScope,
    queries: UnlabelledImages,
    box: Box | None,
    settings: RankingSettings,
    verify: bool,
    strict: bool,
    use_cache: bool,
) -> Iterator[list[Hit]]:
    """Yield the hits of each readable query."""
    k, verifier = settings.k, None
    if verify:
        from afield.retrieval.reranking import VERIFIED_COUNT, Verifier  # imports OpenCV

        verifier, settings = Verifier(searcher.model.search_model.encoder), replace(settings, k=max(k, VERIFIED_COUNT))
    results = searcher.rank_images(queries, box, settings, strict, use_cache)
    for batch in batched(results, 1 if scope.store.region_layout else QUERY_BATCH_SIZE, strict=False):
        rankings = [(queries.get_name(row), ranking) for row, ranking in batch]
        for (row, _), hits in zip(batch, scope.create_hits(rankings, settings.k, "image", box)):
            yield verifier.rerank(queries.items[row], box, hits)[:k] if verifier else hits


def _convert_to_pixels(box: np.ndarray, image_size: tuple[int, int]) -> list[int]:
    """Round outward, so that the box covers at least one pixel."""
    x1, y1, x2, y2 = (box * np.tile(image_size, 2)).round(3).tolist()
    return [math.floor(x1), math.floor(y1), math.ceil(x2), math.ceil(y2)]
