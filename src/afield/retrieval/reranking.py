"""Re-ranking of the first hits by local features. Evidence only raises a hit, as its absence proves nothing."""

import math
import statistics
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from afield.algorithms.local_features import (
    NO_MATCHES,
    THUMBNAIL_SIDE,
    Keypoints,
    Matches,
    match_keypoints,
    match_patches,
    measure_colour_difference,
)
from afield.common import outputs
from afield.common.arrays import deserialize_arrays, serialize_arrays
from afield.common.concurrency import limit_blas_threads, parallel_map
from afield.common.errors import UnreadableImageError
from afield.common.formatting import format_count
from afield.common.hashing import compute_cache_key
from afield.common.progress import logger
from afield.data import drawing
from afield.data.decoding import Box, compute_digest, decode_image, read_upright_size
from afield.data.sources import ImageInput
from afield.inference.encoder import BackboneEncoder
from afield.retrieval.hits import Hit, Match
from afield.retrieval.keypoints import MIN_COVERAGE, MIN_INLIERS, KeypointCache
from afield.storage.feature_cache import FeatureCache

VERIFIED_COUNT = 12  # each takes a pass of the backbone
CHANCE_PATCH_FRACTION = 0.03  # unrelated images rarely match more of their patches
# Variants of a product share a logo and a layout, so their patches and keypoints match. Their colours mostly differ.
MAX_COLOUR_DIFFERENCE = 0.6
MIN_PATCH_COUNT = 196  # a smaller map counts as this large, because few patches match by chance more easily
BONUS_PER_INLIER, MAX_BONUS_INLIERS = 0.001, 100
# No fixed fraction of patches marks a match: few match from night to day, and many between animals in one pose.
LIKELY_PATCH_RATIO = 2  # to the median of the shortlist
BOX_PADDING = 0.1  # of a box's sides, around a hit's match


@dataclass(frozen=True)
class LocalFeatures:
    keypoints: Keypoints
    patches: np.ndarray  # (h, w, C)
    thumbnail: np.ndarray


@dataclass(frozen=True)
class Evidence:
    matches: Matches
    bonus: float  # is added to the score to order the hits
    patch_fraction: float
    colours_agree: bool  # around the inliers of a homography

    def promote_match(self, match: Match, median_patch_fraction: float) -> Match:
        """Neither the score nor local evidence alone rules out a variant, so "verified" takes both."""
        if match == "likely":
            return "verified" if self.colours_agree else match
        patches_agree = self.patch_fraction >= LIKELY_PATCH_RATIO * median_patch_fraction + CHANCE_PATCH_FRACTION
        return "likely" if self.colours_agree or patches_agree else match


class Verifier:
    def __init__(self, encoder: BackboneEncoder) -> None:
        self.encoder, self._keypoints = encoder, KeypointCache()
        self._feature_cache = FeatureCache(compute_cache_key("local features", encoder.fingerprint))

    def rerank(self, query: ImageInput, box: Box | None, hits: list[Hit]) -> list[Hit]:
        """Return `hits` with the first `VERIFIED_COUNT` checked and reordered."""
        try:
            with limit_blas_threads():
                query_features = self._extract_features(query, box)
                results = list(parallel_map(lambda hit: self._verify_hit(query_features, hit), hits[:VERIFIED_COUNT]))
        finally:
            self._keypoints.cache.flush()
            self._feature_cache.flush()
        if unreadable_count := sum(evidence is None for _, evidence in results):
            logger.warning("%s could not be read for verification.", format_count(unreadable_count, "indexed file"))
        median_fraction = statistics.median([evidence.patch_fraction for _, evidence in results if evidence] or [0.0])
        results.sort(key=lambda result: -(result[0].score + (result[1].bonus if result[1] else 0)))
        reranked = [
            replace(hit, rank=rank, match=evidence.promote_match(hit.match, median_fraction) if evidence else hit.match)
            for rank, (hit, evidence) in enumerate(results, 1)
        ]
        return reranked + hits[VERIFIED_COUNT:]

    def _verify_hit(self, query_features: LocalFeatures, hit: Hit) -> tuple[Hit, Evidence | None]:
        """Return `hit` with its points, and its evidence. A hit with a box is compared inside that box."""
        with suppress(UnreadableImageError):
            crop_box, origin, extent = None, np.zeros(2), np.ones(2)
            if hit.box:
                size, corners = read_upright_size(hit.path), np.reshape(hit.box, (2, 2))
                corners = (corners + BOX_PADDING * (corners - corners[::-1])).round().clip(0, size)
                crop_box, origin, extent = tuple(corners.ravel().tolist()), corners[0] / size, np.ptp(corners, 0) / size
            evidence = weigh_evidence(query_features, self._extract_features(hit.path, crop_box))
            points = np.hstack([evidence.matches.first, origin + evidence.matches.second * extent]).round(4)
            return replace(hit, inliers=len(points), points=tuple(map(tuple, points.tolist()))), evidence
        return hit, None

    def _extract_features(self, image: ImageInput, box: Box | None) -> LocalFeatures:
        digest = compute_digest(image)
        key = digest + repr(box).encode()
        if not (content := self._feature_cache.get(key)):
            patches = self.encoder.encode_patches(self.encoder.load_pixels(image, box)[None])[0]
            peaks = np.maximum(np.abs(patches).max(2, keepdims=True), 1e-12)  # matching ignores each patch's norm
            thumbnail = np.asarray(decode_image(image, lambda _: (THUMBNAIL_SIDE, THUMBNAIL_SIDE), box))
            content = serialize_arrays(
                {"patches": (patches / peaks * 127).round().astype(np.int8), "thumbnail": thumbnail}
            )
            if isinstance(image, str):  # an upload leaves nothing in the cache
                self._feature_cache.put(key, content)
        arrays = deserialize_arrays(content)
        return LocalFeatures(self._keypoints.load_keypoints(image, digest, box), arrays["patches"], arrays["thumbnail"])


def weigh_evidence(query: LocalFeatures, other: LocalFeatures) -> Evidence:
    inliers, patch_matches = (
        match_keypoints(query.keypoints, other.keypoints),
        match_patches(query.patches, other.patches),
    )
    if len(inliers) < MIN_INLIERS or inliers.compute_coverage() < MIN_COVERAGE:
        inliers = NO_MATCHES
    patch_fraction = len(patch_matches) / max(MIN_PATCH_COUNT, query.patches[..., 0].size)
    # Of two views that match equally well, the one at the query's scale comes first.
    bonus = max(0.0, patch_fraction * patch_matches.compute_scale_ratio() - CHANCE_PATCH_FRACTION)
    bonus += BONUS_PER_INLIER * min(len(inliers), MAX_BONUS_INLIERS)
    colour_difference = measure_colour_difference(query.thumbnail, other.thumbnail, inliers) if inliers else math.inf
    return Evidence(
        inliers or patch_matches,
        bonus,
        patch_fraction,
        colour_difference <= MAX_COLOUR_DIFFERENCE,
    )


def draw_matches(hits: list[Hit], output: outputs.PathLike) -> int:
    """Write a picture into the directory `output` for each hit that has matched points, and return their number."""
    # The description is stored in the directory's marker file, so it must stay as it is.
    directory, picture_count = outputs.prepare_output_directory(output, "a folder of matches"), 0
    for query_number, (query, query_hits) in enumerate(groupby(hits, lambda hit: hit.query), 1):
        for hit in (hit for hit in query_hits if hit.points):
            picture = drawing.draw_matched_points(query, hit.query_box, hit.path, *np.hsplit(np.array(hit.points), 2))
            drawing.save_image(picture, directory / f"query-{query_number}-rank-{hit.rank}.jpg")
            picture_count += 1
    return picture_count
