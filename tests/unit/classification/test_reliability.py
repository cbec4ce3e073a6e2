from collections import Counter

import numpy as np
import pytest

from afield.classification.feature_fitting import FitFeatures, create_head, fit_default
from afield.classification.reliability import assess_target, explain_low_reliability
from tests.support.features import create_domains


@pytest.mark.parametrize(("noise", "expected"), [(0.6, "high"), (12, "low")])
def test_reliability_falls_with_the_accuracy(noise, expected):
    domains = create_domains([30] * 8, noise=noise, width=768)
    head = create_head(fit_default(FitFeatures(*domains[:3])).model)
    record = assess_target(head, head, domains.target, list("abcdefgh"), closed_set=True)
    assert record["reliability"] == expected
    assert ("reliability_reason" in record) == (expected == "low")
    assert sum(record["predicted_counts"].values()) == record["target_images"] == 240


@pytest.mark.parametrize(
    ("counts", "confidence", "expected"),
    [
        ({"a": 209, "b": 13}, 0.8, "209 of 222 target images get the class 'a'"),
        ({"unknown": 95, "b": 5}, 0.9, "Almost no target image"),
        ({"a": 50, "b": 50}, 0.6, "about 60%"),
    ],
)
def test_the_reason_names_the_cause(counts, confidence, expected):
    assert expected in explain_low_reliability(Counter(counts), np.array([confidence]))
