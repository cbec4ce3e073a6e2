"""The score above which a hit is a likely match, calibrated for each query on the indexed collection.

No fixed score serves: any two antelopes score 0.95, and a logo scores 0.7 with a photo of it. A match stands out from
the background, which is what the query scores with the nearest other objects of the collection.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

MIN_IMAGE_COUNT = 10  # a smaller collection has no background
# The background is the hit at a tenth of the collection: past the photos of one object, but among its look-alikes.
BACKGROUND_FRACTION, MIN_BACKGROUND_RANK, MAX_BACKGROUND_RANK = 0.1, 16, 50
# The margin over the background is a fraction of the query's distance to the average image. A distance is 1 - score.
RELATIVE_MARGIN = 0.37
MIN_MARGIN_VIEW_DISTANCES = 1.5  # a margin that two views of one photo could explain is noise
MAX_MARGIN_MATCH_DISTANCES = 0.55  # in a varied collection, the average image is far from any match
# A hit this much nearer than the average image needs no margin: it may be one of very many photos of its object.
MAX_DISTANCE_RATIO = 0.2


@dataclass(frozen=True)
class MatchCriterion:
    """The scale of one kind of score.

    Attributes:
        fixed_threshold: The lowest score of a match in a collection that has no background.
        min_margin: The lower limit of the margin by which a match exceeds the background.
        max_margin: Its upper limit, which takes precedence.
    """

    fixed_threshold: float
    min_margin: float
    max_margin: float

    @classmethod
    def from_scores(cls, match_score: float, view_score: float) -> Self:
        """Derive the criterion from the values of `SearchModel.calibrate`."""
        return cls(
            match_score, MIN_MARGIN_VIEW_DISTANCES * (1 - view_score), MAX_MARGIN_MATCH_DISTANCES * (1 - match_score)
        )

    def compute_threshold(
        self, scores: np.ndarray, mean_score: float, hit_mean_score: float, image_count: int
    ) -> float:
        """Return the lowest score of a likely match.

        Args:
            scores: The query's `count_background_hits` or more best scores in the collection, in descending order.
            mean_score: Its mean score in the collection.
            hit_mean_score: The mean score of its first hit in the collection.
            image_count: The size of the collection.
        """
        if image_count < MIN_IMAGE_COUNT:
            return self.fixed_threshold
        background_score = float(scores[: count_background_hits(image_count)][-1])
        # A query from another domain is farther from the collection than its hit is, and all its margins shrink.
        domain_factor = min(1.0, (1 - hit_mean_score) / max(1 - mean_score, 1e-6))
        margin = domain_factor * min(RELATIVE_MARGIN * (1 - mean_score), self.max_margin)
        margin = min(max(margin, self.min_margin), self.max_margin)
        return min(background_score + margin, 1 - MAX_DISTANCE_RATIO * (1 - mean_score))


# Whitened region scores are near 0 for unrelated regions with any backbone.
REGION_CRITERION = MatchCriterion(fixed_threshold=0.35, min_margin=0.2, max_margin=0.2)


def count_background_hits(image_count: int) -> int:
    rank = min(max(int(BACKGROUND_FRACTION * image_count), MIN_BACKGROUND_RANK), MAX_BACKGROUND_RANK)
    return min(rank, image_count // 2) + 1
