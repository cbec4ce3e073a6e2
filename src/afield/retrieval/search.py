"""Ranking of indexed images for descriptors, images and texts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from afield.algorithms.localization import locate_template
from afield.common.concurrency import limit_blas_threads, parallel_map
from afield.common.vectors import l2_normalize, select_top_k
from afield.data.decoding import Box, read_upright_size
from afield.data.sources import UnlabelledImages
from afield.retrieval.index_model import IndexModel
from afield.retrieval.matching import REGION_CRITERION, MatchCriterion, count_background_hits
from afield.retrieval.regions import GRID_SIDE
from afield.storage.index_store import IndexStore
from afield.storage.vector_index import VectorMatches, VectorSnapshot

type Expansion = Literal["alpha", "average"]

EXPANSION_HIT_COUNT = 10
EXPANSION_POWERS = {"alpha": 3, "average": 0}
QUERY_BATCH_SIZE = 128
RERANKED_COUNT = 100
MAX_LOCALIZED_COUNT = 1000  # later hits keep the box of their best region
PATCH_SCORE_WEIGHT = 0.2  # patches alone rank far worse than regions, but tell apart regions with similar scores
TEMPLATE_SCORE_MIDPOINT = 2.0  # the template score of a typical true match, which counts as a patch score of 0.5
TEXT_SHORTLIST_SIZE = 4000  # texts and images have low cosines, which codes rank less reliably
TEXT_MATCH_SCORE = 0.1  # SigLIP 2 scores 95% of true descriptions above this, and few false ones


@dataclass(frozen=True)
class RankingSettings:
    k: int
    expand: Expansion | bool = False
    exact: bool = False
    allowed_ids: np.ndarray | None = None
    needs_boxes: bool = True


class RankedImages(NamedTuple):
    """Indexed images in descending order of score. Boxes are in fractions of the sides."""

    image_ids: np.ndarray
    scores: np.ndarray
    is_likely: np.ndarray
    boxes: np.ndarray | None = None


class Searcher:
    def __init__(self, store: IndexStore, model: IndexModel) -> None:
        self.store, self.model = store, model

    def rank_images(
        self, queries: UnlabelledImages, box: Box | None, settings: RankingSettings, strict: bool, use_cache: bool
    ) -> Iterator[tuple[int, RankedImages]]:
        """Yield the index in `queries` and the ranking of each readable query."""
        embedded = self.model.query_embedder.embed_images(queries, strict, box, use_cache)
        for start in range(0, len(embedded.rows), QUERY_BATCH_SIZE):
            rows, features = (array[start : start + QUERY_BATCH_SIZE] for array in (embedded.rows, embedded.features))
            if encoder := self.model.region_query_encoder:
                _, regions, templates = encoder.split_features(features)
                aspect_ratios = [_get_aspect_ratio(read_upright_size(queries.items[row]), box) for row in rows]
                rankings = self._rank_regions(regions, templates, aspect_ratios, settings)
            else:
                rankings = iter(self.rank_descriptors(self.model.search_model.compute_descriptors(features), settings))
            yield from zip(rows.tolist(), rankings)

    def rank_descriptors(self, descriptors: np.ndarray, settings: RankingSettings) -> list[RankedImages]:
        """Rank by the descriptors of whole images."""
        results = _search_snapshot(self.store.images.get_snapshot(), descriptors, settings, self.model.match_criterion)
        return [RankedImages(matches.image_ids, matches.scores, is_likely) for matches, is_likely in results]

    def rank_texts(self, descriptors: np.ndarray, settings: RankingSettings) -> list[RankedImages]:
        has_regions = self.model.region_encoder is not None
        snapshot = (self.store.tiles if has_regions else self.store.images).get_snapshot()
        results = snapshot.search(descriptors, settings.k, settings.exact, settings.allowed_ids, TEXT_SHORTLIST_SIZE)
        return [
            RankedImages(image_ids, scores, scores >= TEXT_MATCH_SCORE, boxes if has_regions else None)
            for image_ids, boxes, scores in results
        ]

    def _rank_regions(
        self, descriptors: np.ndarray, templates: np.ndarray, aspect_ratios: list[float], settings: RankingSettings
    ) -> Iterator[RankedImages]:
        candidate_settings = replace(settings, k=max(settings.k, RERANKED_COUNT))
        results = _search_snapshot(self.store.regions.get_snapshot(), descriptors, candidate_settings, REGION_CRITERION)
        localized_count = min(candidate_settings.k, MAX_LOCALIZED_COUNT) if settings.needs_boxes else RERANKED_COUNT
        for (matches, is_likely), template, aspect_ratio in zip(results, templates, aspect_ratios):
            boxes, patch_scores = self._locate_query(matches, template, aspect_ratio, localized_count)
            patch_scores[RERANKED_COUNT:] = 0  # so that the order does not depend on k
            scores = (1 - PATCH_SCORE_WEIGHT) * matches.scores + PATCH_SCORE_WEIGHT * patch_scores
            order, scores = select_top_k(np.arange(len(scores)), scores, settings.k)
            yield RankedImages(matches.image_ids[order], scores, is_likely[order], boxes[order])

    def _locate_query(
        self, matches: VectorMatches, template: np.ndarray, aspect_ratio: float, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the box and the patch score of each match. Only the first `count` are matched by their patches."""
        boxes, scores = matches.boxes.copy(), np.zeros(len(matches.scores), np.float32)
        patches_by_id = self.store.read_patches(matches.image_ids[:count])

        def locate_in_image(position: int) -> None:
            if stored := patches_by_id.get(int(matches.image_ids[position])):
                patches = stored.values.reshape(GRID_SIDE, GRID_SIDE, -1) / np.float32(127)
                relative_aspect_ratio = aspect_ratio / _get_aspect_ratio(stored.image_size)
                boxes[position], scores[position] = locate_template(template, patches, relative_aspect_ratio)

        with limit_blas_threads():
            list(parallel_map(locate_in_image, range(min(count, len(scores)))))
        return boxes, scores / (scores + TEMPLATE_SCORE_MIDPOINT)


def expand_query(query: np.ndarray, hits: np.ndarray, power: int) -> np.ndarray:
    """Return L2(q + Σ max(0, q·x)^power x) over the rows x of `hits`. A power of 0 gives average expansion."""
    return l2_normalize(query + (hits @ query).clip(0) ** power @ hits)


def _search_snapshot(
    snapshot: VectorSnapshot, queries: np.ndarray, settings: RankingSettings, criterion: MatchCriterion
) -> Iterator[tuple[VectorMatches, np.ndarray]]:
    """Yield each query's matches, and whether each of them is likely."""
    queries, background_count = snapshot.transform(queries), count_background_hits(snapshot.image_count)
    first_k = max(settings.k, background_count, EXPANSION_HIT_COUNT if settings.expand else 0)
    first_results = snapshot.search(queries, first_k, settings.exact, settings.allowed_ids)
    background_results = results = first_results
    if settings.allowed_ids is not None:  # whether a hit matches must not depend on the scope
        background_results = snapshot.search(queries, background_count, settings.exact)
    if settings.expand:
        power = EXPANSION_POWERS[settings.expand if isinstance(settings.expand, str) else "alpha"]
        expanded = [_expand_with_matches(snapshot, *pair, power) for pair in zip(queries, first_results)]
        results = snapshot.search(np.stack(expanded), settings.k, settings.exact, settings.allowed_ids)
    for query, first, background, result in zip(queries, first_results, background_results, results):
        threshold = criterion.fixed_threshold
        if len(hit_vectors := snapshot.read_vectors(background.image_ids[:1]).vectors):
            mean_score, hit_mean_score = (
                float(np.mean(vectors @ snapshot.mean_vector)) for vectors in (query, hit_vectors)
            )
            threshold = criterion.compute_threshold(background.scores, mean_score, hit_mean_score, snapshot.image_count)
        matches = VectorMatches(*(values[: settings.k] for values in result))
        # Expansion raises all scores, so the scores before it decide how many hits are likely.
        yield matches, np.arange(len(matches.scores)) < np.count_nonzero(first.scores >= threshold)


def _expand_with_matches(snapshot: VectorSnapshot, query: np.ndarray, matches: VectorMatches, power: int) -> np.ndarray:
    vectors = snapshot.read_vectors(matches.image_ids[:EXPANSION_HIT_COUNT]).vectors
    if not len(vectors):
        return query
    return expand_query(query, vectors[np.arange(len(vectors)), (vectors @ query).argmax(1)], power)


def _get_aspect_ratio(image_size: tuple[int, int], box: Box | None = None) -> float:
    x1, y1, x2, y2 = np.clip(box or (0, 0, *image_size), 0, image_size * 2).tolist()
    return max(1, x2 - x1) / max(1, y2 - y1)
