import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from afield import FeatureClassifier
from tests.support.features import create_domains


def test_osbp_separates_unknowns():
    domains = create_domains([40] * 14)
    is_correct = FeatureClassifier(method="osbp").fit(*domains[:3]).predict(domains.target) == domains.expected
    assert is_correct[domains.expected >= 0].mean() > 0.8
    assert is_correct[domains.expected < 0].mean() > 0.7


def test_string_labels_and_the_threshold():
    domains = create_domains([20] * 10)
    model = FeatureClassifier().fit(domains.source, np.array(list("abcdefgh"))[domains.labels], domains.target)
    assert set(model.predict(domains.target[domains.expected < 0])) == {"unknown"}
    assert "unknown" not in model.set_params(threshold=1.0).predict(domains.target)


def test_a_threshold_out_of_range_is_refused():
    with pytest.raises(ValueError, match="from 0 to 1"):
        FeatureClassifier(threshold=7).fit(*create_domains([1] * 8)[:2])


def test_it_is_a_scikit_learn_estimator():
    check_estimator(FeatureClassifier(closed_set=True), on_skip=None)
