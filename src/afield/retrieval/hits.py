"""The rows of a search result."""

from dataclasses import dataclass, field
from typing import Literal

from afield.data.decoding import Box

type Match = Literal["verified", "likely", "no match"]
type QueryKind = Literal["image", "text", "vector"]


@dataclass(frozen=True, slots=True)
class Hit:
    """One indexed file in the result of one query.

    Attributes:
        query: The path or name of the query image, or the query text.
        rank: The position in the query's result, from 1.
        path: The indexed file.
        score: The similarity to the query, at most 1.
        inliers: The number of matched points, if the hit was checked by `verify`.
        match: Whether the hit shows what the query shows.
        points: For each matched point, x and y in the query (or its box) and in the hit, in fractions of the sides.
        x1: The left edge of the match, in upright pixels of the hit. None in an index without regions.
        y1: Its top edge.
        x2: Its right edge.
        y2: Its bottom edge.
        query_kind: What the query was.
        query_box: The part of the query image that was searched for.
    """

    query: str
    rank: int
    path: str
    score: float
    inliers: int | None = None
    match: Match = "likely"
    points: tuple[tuple[float, ...], ...] = field(default=(), repr=False)
    x1: int | None = None
    y1: int | None = None
    x2: int | None = None
    y2: int | None = None
    query_kind: QueryKind = field(default="image", repr=False)
    query_box: Box | None = field(default=None, repr=False)

    @property
    def box(self) -> tuple[int, int, int, int] | None:
        """The match as x1, y1, x2, y2."""
        if self.x1 is None or self.y1 is None or self.x2 is None or self.y2 is None:
            return None
        return self.x1, self.y1, self.x2, self.y2
