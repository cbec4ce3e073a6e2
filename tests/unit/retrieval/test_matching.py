import numpy as np
import pytest

from afield.retrieval.matching import MatchCriterion, count_background_hits

CRITERION = MatchCriterion(fixed_threshold=0.8, min_margin=0.08, max_margin=0.1)


def compute_threshold(scores):
    return CRITERION.compute_threshold(np.array(scores), np.mean(scores), np.mean(scores), len(scores))


def test_low_score_matches_if_it_stands_out():
    assert compute_threshold([0.7] * 5 + [0.5] * 195) == pytest.approx(0.6)


def test_high_score_among_look_alikes_does_not_match_but_a_copy_does():
    assert 0.96 < compute_threshold([0.96] + [0.92] * 199) < 0.99


def test_object_that_fills_a_third_of_the_collection_matches():
    assert 0.5 < compute_threshold([0.95] * 100 + [0.5] * 200) < 0.95


def test_margin_shrinks_with_the_spread_of_scores_down_to_the_noise_of_the_model():
    scores = np.array([0.98] + [0.92] * 99)
    thresholds = [
        MatchCriterion.from_scores(0.8, view_score).compute_threshold(scores, 0.92, 0.92, 100)
        for view_score in (0.99, 0.96)
    ]
    assert thresholds == pytest.approx([0.92 + 0.37 * 0.08, 0.92 + 1.5 * 0.04])


def test_query_from_another_domain_needs_a_smaller_margin():
    scores = np.array([0.8] + [0.7] * 99)
    thresholds = [CRITERION.compute_threshold(scores, 0.5, hit_mean_score, 100) for hit_mean_score in (0.5, 0.55, 0.9)]
    assert thresholds == pytest.approx([0.8, 0.79, 0.78])


def test_tiny_collection_uses_the_fixed_threshold():
    assert compute_threshold([0.9, 0.9, 0.9]) == 0.8


def test_background_rank_grows_with_the_collection_up_to_a_limit():
    assert [count_background_hits(count) for count in (12, 100, 300, 10**6)] == [7, 17, 31, 51]
