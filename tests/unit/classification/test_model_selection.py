from dataclasses import dataclass

import numpy as np
import pytest

from afield.classification.model_selection import create_folds, get_validation_rows, select_model
from afield.common.vectors import l2_normalize

LABELS = np.arange(200) % 2


@dataclass
class FixedCandidate:
    error_count: int

    def score_out_of_fold(self, folds):
        rows = get_validation_rows(folds)
        return np.eye(2)[LABELS[rows] ^ (rows < self.error_count)]


@pytest.mark.parametrize(("error_counts", "expected"), [((40, 36), 40), ((40, 35), 35), ((40, 50, 10, 9), 10)])
def test_a_later_candidate_wins_only_by_a_significant_margin(error_counts, expected):
    selection = select_model(list(map(FixedCandidate, error_counts)), LABELS, create_folds(LABELS, seed=0))
    assert selection.candidate.error_count == expected
    assert selection.accuracy == 1 - expected / 200


def test_pseudo_labelled_rows_are_not_validated_on():
    folds = create_folds(LABELS, seed=0, can_validate=np.arange(200) < 50)
    assert sorted(get_validation_rows(folds)) == list(range(50))


def test_one_row_a_class_gives_no_folds_and_the_first_candidate():
    folds = create_folds(np.arange(5), seed=0)
    selection = select_model([FixedCandidate(9), FixedCandidate(0)], np.arange(5), folds)
    assert (folds, selection.candidate.error_count, selection.accuracy) == ([], 9, None)


@pytest.mark.parametrize("seed", range(5))
def test_copies_never_straddle_a_fold_and_every_class_is_trained(seed):
    generator = np.random.default_rng(seed)
    originals = generator.permutation(np.append(np.arange(30), generator.integers(30, size=40)))
    points = l2_normalize(generator.normal(size=(30, 64))[originals] + 0.02 * generator.normal(size=(70, 64)))
    labels = np.where(originals == 0, 3, originals % 3)  # class 3 has one image, perhaps in several copies
    folds = create_folds(labels, seed, points)
    assert sorted(get_validation_rows(folds)) == np.flatnonzero(originals != 0).tolist()
    for training_rows, validation_rows in folds:
        assert not set(originals[training_rows]) & set(originals[validation_rows])
        assert set(labels[training_rows]) == {0, 1, 2, 3}
