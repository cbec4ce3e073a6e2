"""Cross-validation on labelled images, and the one rule that chooses between models. It never sees a target label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from afield.common.vectors import iterate_score_blocks

MAX_VALIDATION_ROWS = 2000  # the standard error of an accuracy is then at most one point
COPY_COSINE = 0.97  # of centred features: recompressed and resized copies exceed it, and other views do not
MIN_ACCURACY_GAIN = 0.02


class Fold(NamedTuple):
    """Row indices. No row of `training_rows` is a copy of one of `validation_rows`."""

    training_rows: np.ndarray
    validation_rows: np.ndarray


class Candidate(Protocol):
    """A way to fit a model."""

    def score_out_of_fold(self, folds: Sequence[Fold]) -> np.ndarray:
        """Return class scores for the validation rows of each fold in turn, from a fit on its training rows."""


@dataclass(frozen=True)
class Selection[T: Candidate]:
    """The selected candidate, with its out-of-fold `scores` and `accuracy` unless there were no folds."""

    candidate: T
    scores: np.ndarray | None = None
    accuracy: float | None = None


def create_folds(
    labels: np.ndarray,
    seed: int,
    points: np.ndarray | None = None,
    fold_count: int = 4,
    can_validate: np.ndarray | None = None,
) -> list[Fold]:
    """Return stratified folds, as many as `MAX_VALIDATION_ROWS` allows. Every class keeps a training row in each.

    Args:
        labels: The class index of each row.
        seed: Seeds the assignment.
        points: Centred unit features, by which copies are found.
        fold_count: A fold validates on one in this many rows.
        can_validate: Flags the rows that may be validated on. By default all may.
    """
    generator = np.random.default_rng(seed)
    order = generator.permutation(len(labels) if can_validate is None else np.flatnonzero(can_validate))
    order = order[np.argsort(labels[order], kind="stable")]
    folds: list[Fold] = []
    for start in range(fold_count):
        rows = generator.permutation(order[start::fold_count])[:MAX_VALIDATION_ROWS]
        if sum(len(fold.validation_rows) for fold in folds) + len(rows) > MAX_VALIDATION_ROWS:
            break
        is_excluded = np.isin(np.arange(len(labels)), rows)
        for _, cosines in iterate_score_blocks(points[rows], points) if points is not None else ():
            is_excluded |= (cosines > COPY_COSINE).any(0)
        is_excluded &= np.isin(labels, labels[~is_excluded])
        if is_excluded[rows].any():
            folds.append(Fold(np.flatnonzero(~is_excluded), rows[is_excluded[rows]]))
    return folds


def get_validation_rows(folds: Sequence[Fold]) -> np.ndarray:
    """Return the rows that out-of-fold scores belong to."""
    return np.concatenate([np.zeros(0, int), *(fold.validation_rows for fold in folds)])


def select_model[T: Candidate](candidates: Sequence[T], labels: np.ndarray, folds: Sequence[Fold]) -> Selection[T]:
    """Return the first of `candidates`, unless a later one is significantly more accurate on the validation rows."""
    if not folds:
        return Selection(candidates[0])
    expected = labels[get_validation_rows(folds)]
    selected, scores = candidates[0], candidates[0].score_out_of_fold(folds)
    for candidate in candidates[1:]:
        is_correct = scores.argmax(1) == expected
        if not is_significantly_better(np.ones_like(is_correct), is_correct):  # not even a perfect candidate would win
            break
        candidate_scores = candidate.score_out_of_fold(folds)
        if is_significantly_better(candidate_scores.argmax(1) == expected, is_correct):
            selected, scores = candidate, candidate_scores
    return Selection(selected, scores, float((scores.argmax(1) == expected).mean()))


def is_significantly_better(is_correct: np.ndarray, is_baseline_correct: np.ndarray) -> bool:
    """Whether the gain exceeds both `MIN_ACCURACY_GAIN` and two standard errors of McNemar's test."""
    win_count, loss_count = (is_correct > is_baseline_correct).sum(), (is_correct < is_baseline_correct).sum()
    return bool(win_count - loss_count > max(MIN_ACCURACY_GAIN * len(is_correct), 2 * np.sqrt(win_count + loss_count)))
