"""Validation of descriptors on clusters or images that no stage was fitted on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from afield.algorithms.metrics import compute_average_precision
from afield.common.errors import AfieldError
from afield.common.formatting import format_count
from afield.common.vectors import iterate_score_blocks
from afield.retrieval.tuning.clustering import NO_CLUSTER

FOLD_COUNT = 4
MAX_QUERIES = 1000
MIN_GROUP_COUNT = 4
CALIBRATION_QUERY_COUNT, CALIBRATION_IMAGE_COUNT = 200, 2000
SELF_SIMILARITY = 0.9999
FALLBACK_MATCH_SCORE = 0.5


@dataclass(frozen=True)
class RetrievalValidator:
    """Each held-out image searches the gallery for the rest of its cluster.

    Attributes:
        clusters: Each image's cluster, or `NO_CLUSTER`.
        groups: Each image's group. A group joins clusters that probably show one object. It is held out whole, and a
            hit in the query's group but outside its cluster is ignored.
        is_held_out: A flag for each image.
        queries: The held-out images that are in a cluster.
        is_in_gallery: A flag for each image, or True for all.
    """

    clusters: np.ndarray
    groups: np.ndarray
    is_held_out: np.ndarray
    queries: np.ndarray
    is_in_gallery: np.ndarray | bool = True

    @classmethod
    def create_folds(cls, clusters: np.ndarray, groups: np.ndarray, seed: int) -> list[Self]:
        """Return up to `FOLD_COUNT` validators that hold out different groups, at least two each."""
        paired_groups = np.unique(groups[clusters != NO_CLUSTER])
        if len(paired_groups) < MIN_GROUP_COUNT:
            raise AfieldError(
                f"The matching pairs show only {format_count(len(paired_groups), 'object')}. Tuning takes at least "
                f"{MIN_GROUP_COUNT}, to learn what tells them apart and to check the result. No model was written; "
                "index without one."
            )
        generator = np.random.default_rng(seed)
        order, fold_size = generator.permutation(paired_groups), max(2, round(len(paired_groups) / FOLD_COUNT))
        folds = []
        for start in range(0, len(order) - 1, fold_size)[:FOLD_COUNT]:
            is_held_out = np.isin(groups, order[start : start + fold_size])
            queries = generator.permutation(np.flatnonzero(is_held_out & (clusters != NO_CLUSTER)))[:MAX_QUERIES]
            folds.append(cls(clusters, groups, is_held_out, queries))
        return folds

    def create_image_folds(self) -> list[Self]:
        """Return up to `FOLD_COUNT` validators that hold out some images of each cluster with at least three."""
        order = np.argsort(self.clusters, kind="stable")
        starts, ends = (np.searchsorted(self.clusters[order], self.clusters, side) for side in ("left", "right"))
        ranks = np.argsort(order) - starts
        is_eligible = (self.clusters != NO_CLUSTER) & (ends - starts > 2)  # a pair must remain for training
        masks = (is_eligible & (ranks % FOLD_COUNT == fold) for fold in range(FOLD_COUNT))
        return [
            replace(self, is_held_out=mask, queries=np.flatnonzero(mask)[:MAX_QUERIES], is_in_gallery=~mask)
            for mask in masks
            if mask.any()
        ]

    def restrict_to_held_out(self) -> Self:
        """Return a validator whose gallery has only held-out images.

        A whitening moves the images that it was fitted on away from all others, which a mixed gallery would reward.
        """
        return replace(self, is_in_gallery=self.is_held_out)

    def select_training_pairs(self, pairs: np.ndarray) -> np.ndarray:
        """Return the `pairs` that have no held-out image."""
        return pairs[~self.is_held_out[pairs].any(1)]

    def compute_map(self, descriptors: np.ndarray) -> float:
        """Return the mean average precision of the queries."""
        precisions = []
        for start, block in iterate_score_blocks(descriptors[self.queries], descriptors):
            for query, scores in zip(self.queries[start:], block):
                is_positive = self.is_in_gallery & (self.clusters == self.clusters[query])
                is_negative = self.is_in_gallery & ~is_positive & (self.groups != self.groups[query])
                negative_scores = np.sort(scores[is_negative])
                is_positive[query] = False
                negatives_above = np.sort(len(negative_scores) - np.searchsorted(negative_scores, scores[is_positive]))
                ranks = negatives_above + np.arange(len(negatives_above))
                precisions.append(compute_average_precision(ranks, len(ranks)))
        return float(np.mean(precisions))

    def compute_match_score(self, descriptors: np.ndarray) -> float:
        """Return a score that 90% of held-out matches reach, and at most the midpoint of unrelated and matching."""
        queries = self.queries[:CALIBRATION_QUERY_COUNT]
        scores = np.concatenate(
            [descriptors[self.clusters == self.clusters[row]] @ descriptors[row] for row in queries]
        )
        if not len(matching := scores[scores < SELF_SIMILARITY]):
            return FALLBACK_MATCH_SCORE
        unrelated = np.median(descriptors[queries] @ descriptors[:CALIBRATION_IMAGE_COUNT].T)
        return float(min(np.quantile(matching, 0.1), (np.median(matching) + unrelated) / 2))
